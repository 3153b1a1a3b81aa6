//! The sources that listen, as their clients see them. All of them listen on 127.0.0.1 only.

mod crashes;
mod examples;
#[cfg(feature = "http-source")]
mod http;
mod lifecycle;
mod limits;
mod netcat;
mod site;
mod stress;
mod syslog;

const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");
