//! Users' Java classes on the real binary, against the jars of Apache Flume in `FLUME_HOME`.

mod interceptors;
mod lookup;
mod runtimes;
mod sinks;
mod site;
mod sources;
