//! A log shipping agent that runs Apache Flume configurations and delivers exactly once.

pub mod config;
pub mod event;
pub mod text;
