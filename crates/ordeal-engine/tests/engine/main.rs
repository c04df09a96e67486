//! The engine's logic, on applications in memory under a paused clock.
#![allow(clippy::unwrap_used, reason = "a test may panic")]

mod aim;
mod alarms;
mod answers;
mod blocked;
mod copies;
mod deadlines;
mod embedding;
mod explore;
mod follow_ups;
mod late;
mod layers;
mod load;
mod order;
mod owed;
mod property;
mod races;
mod released;
mod requests;
mod resume;
mod secrets;
mod shop;
mod stored;
mod strength;
mod support;
mod trouble;
mod unruly;
mod untrusted;
mod verify;
