//! Where a fault on a connection acts, and what came of it.

use serde::{Deserialize, Serialize};

/// Which way between a caller and its callee.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// Both ways.
    Both,
    /// From caller to callee.
    Requests,
    /// From callee to caller.
    Replies,
}

/// Whether an injected fault was seen to take effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "status", content = "detail", rename_all = "snake_case")]
pub enum Firing {
    /// It did. Holds the proof: "exit code 137", "14 packets dropped".
    Fired(String),
    /// It disturbed the application, but less than its name promises: a delayed request whose
    /// caller never gave up. It can expose a defect and cannot earn a PASS.
    Partly(String),
    /// It did not. Holds the reason.
    Missed(String),
}

impl Firing {
    /// The proof or the reason.
    pub fn detail(&self) -> &str {
        match self {
            Self::Fired(detail) | Self::Partly(detail) | Self::Missed(detail) => detail,
        }
    }

    /// How the proof starts of a call whose caller never gave up.
    pub const AT_MAX_HOLD: &str = "held for all of max_hold";

    /// Whether a call was held to the limit, and its caller still waited.
    pub fn has_reached_max_hold(&self) -> bool {
        self.detail().starts_with(Self::AT_MAX_HOLD)
    }

    /// Whether the application felt the fault at all.
    pub fn took_effect(&self) -> bool {
        !matches!(self, Self::Missed(_))
    }
}
