//! The collectors and the OTLP receiver, as far as they need no container.

mod command;
mod http;
#[cfg(feature = "otlp")]
mod otlp;
mod sqlite;
mod stores;
mod support;
