//! A log shipping agent that runs Apache Flume configurations and delivers exactly once.
//!
//! Imports run one way: [`cli`], [`agent`] and [`monitor`], [`inspect`], [`plan`], the components
//! ([`source`], [`interceptor`], [`selector`], [`sink`]), [`channel`], [`wal`]. `docs/architecture.md`
//! has the whole map.
//!
//! To add a type of your own, add it to a [`Registry`](plan::Registry) and call [`cli::main`].

pub mod agent;
pub mod avro;
pub mod channel;
pub mod charset;
pub mod cli;
pub mod config;
pub mod config_filter;
pub mod escapes;
pub mod event;
mod foreign_file;
pub mod inspect;
pub mod interceptor;
pub mod jaas;
pub mod java;
pub mod java_regex;
pub mod java_time;
#[cfg(feature = "kafka")]
mod kafka;
pub mod machine;
pub mod monitor;
pub mod plan;
pub mod retry;
pub mod rpc;
pub mod selector;
pub mod sink;
pub mod source;
pub mod stream;
pub mod takeover;
pub mod text;
pub mod tls;

pub use wal;
