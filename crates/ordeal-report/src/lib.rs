//! Renders the results of Ordeal's runs: for a terminal, as HTML, as JUnit XML and as Markdown. Every
//! function here is pure.
//!
//! Text that came from the application stays text in each of them. The wording and layout may change
//! in any release; a program should read the result itself.

mod blocked;
mod coverage;
mod evidence;
mod exchanges;
mod finding;
mod html;
mod junit;
mod markdown;
mod matrix;
mod owed;
mod page;
mod result;
mod strength;
mod timeline;

pub use coverage::cells;
pub use exchanges::{exchanges, exchanges_json};
pub use html::html;
pub use junit::junit;
pub use markdown::markdown;
pub use page::{highlighted, table};
pub use result::summary;
pub use timeline::{timeline, timeline_json};
