//! The Kafka sink, source and channel against Apache Kafka, with Java's clients as the judge.

mod broker_down;
mod channel;
mod cluster;
mod groups;
mod judge;
mod relay;
mod routing;
mod security;
mod sink_crashes;
mod site;
mod source;
