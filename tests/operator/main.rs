//! What an operator sees and types: each verdict with its remedy, the commands that change a store,
//! and the monitoring port.

mod amendments;
#[cfg(all(feature = "http-sink", feature = "monitor-http"))]
mod destinations;
mod looking;
#[cfg(feature = "monitor-http")]
mod monitoring;
#[cfg(all(feature = "http-sink", feature = "monitor-http"))]
#[expect(dead_code, reason = "the http sink's own tests use the rest")]
#[path = "../common/http_server.rs"]
mod server;
mod stranded;
mod verdicts;
#[path = "../common/watched.rs"]
mod watched;
