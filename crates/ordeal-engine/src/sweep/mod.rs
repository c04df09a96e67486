//! Chooses the trials: one for each call that a scenario makes, and each fault that can strike it.

mod later;
mod plan;
mod record;
mod survey;

pub(crate) use later::{pairs, random_trial, walk};
pub(crate) use plan::{Candidate, Tier, candidates, order};
pub(crate) use record::record;
pub(crate) use survey::{Seen, Survey, graph};
