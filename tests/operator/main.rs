//! What an operator sees and types: each verdict with its remedy, the commands that change a store,
//! and the monitoring port.

mod amendments;
#[cfg(feature = "http-sink")]
mod destinations;
mod looking;
#[cfg(feature = "monitor-http")]
mod monitoring;
#[cfg(feature = "http-sink")]
#[expect(dead_code, reason = "the http sink's own tests use the rest")]
#[path = "../common/http_server.rs"]
mod server;
mod verdicts;
#[path = "../common/watched.rs"]
mod watched;
