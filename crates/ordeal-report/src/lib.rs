//! Renders the results of Ordeal's runs as plain text. Every function here is pure.
//!
//! Text that came from the application has its control characters replaced, so it cannot drive a terminal.

mod coverage;
mod finding;
mod page;
mod result;
mod strength;
mod timeline;

pub use coverage::cells;
pub use page::table;
pub use result::summary;
pub use timeline::timeline;
