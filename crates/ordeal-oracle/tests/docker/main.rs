//! The database collectors, each against its real server.
#![cfg(all(feature = "mysql", feature = "postgres", feature = "redis"))]

mod container;
mod mysql;
mod postgres;
mod redis;
#[path = "../collect/support.rs"]
mod support;
