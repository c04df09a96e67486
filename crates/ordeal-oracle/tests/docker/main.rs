//! The database collectors, each against its real server.
#![cfg(all(
    feature = "kafka",
    feature = "mongodb",
    feature = "mysql",
    feature = "postgres",
    feature = "redis"
))]

mod container;
mod kafka;
mod mongodb;
mod mysql;
mod postgres;
mod redis;
#[path = "../collect/support.rs"]
mod support;
mod tls;
