//! Correlation.

use ordeal_core::{Config, Evidence, Story};

/// The story of some keys.
pub fn story(_: &Config, _: &Evidence, keys: &[String], _trial: u32) -> Story {
    Story { keys: keys.to_vec(), ..Story::default() }
}
