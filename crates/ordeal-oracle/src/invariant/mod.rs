//! Judges invariants on evidence. `docs/invariants.md` describes what users write.

mod judgement;
mod loaded;
mod offenders;
mod oracle;
mod place;
mod template;
mod wording;

pub use judgement::{Breach, Checked, Judgement, Mismatch};
pub use loaded::{Cache, Edit, EditError, Loaded};
pub use oracle::Oracle;
