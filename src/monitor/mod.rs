//! Shows a running agent to monitoring systems, as Flume's `-Dflume.monitoring.*` asks.
//!
//! All of it is made from the [`Report`] that `inspect` shows, on a thread of its own and only when
//! somebody asks. It shows no event and no secret, and changes nothing.

mod flume;
pub mod flume_env;
mod ganglia;
#[cfg(feature = "monitor-http")]
mod health;
#[cfg(feature = "monitor-http")]
mod http;
#[cfg(feature = "monitor-http")]
mod prometheus;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use crate::channel::Failure;
use crate::inspect::remedy::Place;
use crate::inspect::{Presence, Probe, Report};

/// What the names of the options start with.
pub const PREFIX: &str = "flume.monitoring.";

/// The options, by their names after the prefix.
const KEYS: [&str; 6] = [
    "type",
    "port",
    "bind",
    "hosts",
    "pollFrequency",
    "isGanglia3",
];

/// The agent that is shown.
#[derive(Clone)]
pub struct Subject {
    /// Its parts.
    pub probe: Arc<Probe>,
    /// Its store.
    pub place: Place,
}

/// The `-D` options.
#[derive(Clone, Copy)]
struct Options<'a>(&'a BTreeMap<String, String>);

/// Starts the reporter that the `-D` options in `system` name, if they name one. As in Flume, a
/// mistake there costs the monitoring and not the events: it is logged, and the agent runs.
pub fn start(system: &BTreeMap<String, String>, subject: Subject) {
    let options = Options(system);
    let keys = system.keys().filter_map(|key| key.strip_prefix(PREFIX));
    for key in keys.filter(|key| !KEYS.contains(key) || options.text("type").is_none()) {
        let known = KEYS.join(", ");
        tracing::warn!(
            "-D{PREFIX}{} is ignored; the options are {known}, and the first is needed",
            key.escape_debug()
        );
    }
    if let Some(Err(why)) = options
        .text("type")
        .map(|kind| start_type(kind, options, subject))
    {
        tracing::error!("there is no monitoring: {why}");
    }
}

fn start_type(kind: &str, options: Options, subject: Subject) -> Result<(), Failure> {
    let name = kind
        .strip_prefix("org.apache.flume.instrumentation.")
        .unwrap_or(kind);
    match &*name.to_ascii_lowercase() {
        "ganglia" | "gangliaserver" => ganglia::start(options, subject),
        #[cfg(feature = "monitor-http")]
        "http" | "http.httpmetricsserver" => http::start(options, http::Form::Flume, subject),
        #[cfg(feature = "monitor-http")]
        "prometheus" | "prometheus.prometheushttpmetricsserver" => {
            http::start(options, http::Form::Prometheus, subject)
        }
        _ => {
            let of_http = if cfg!(feature = "monitor-http") {
                "http, prometheus or "
            } else {
                ""
            };
            Err(format!("-D{PREFIX}type is {kind:?}; write {of_http}ganglia").into())
        }
    }
}

impl Subject {
    fn report(&self) -> Report {
        let pid = rustix::process::getpid().as_raw_pid();
        let presence = Presence::Answers(Some(pid), self.probe.pulse());
        Report::new(
            &self.place,
            &self.probe.survey(),
            &presence,
            &BTreeMap::new(),
        )
    }
}

impl<'a> Options<'a> {
    fn text(self, key: &str) -> Option<&'a str> {
        let value = self.0.get(&format!("{PREFIX}{key}"))?.trim();
        (!value.is_empty()).then_some(value)
    }

    /// The option `key`, which should be `what`.
    fn get<T: FromStr>(self, key: &str, default: T, what: &str) -> Result<T, Failure> {
        self.text(key).map_or(Ok(default), |text| {
            let parsed = text.to_ascii_lowercase().parse();
            parsed.map_err(|_| format!("-D{PREFIX}{key} is {text:?}; write {what}").into())
        })
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<(), Failure> {
    std::thread::Builder::new()
        .name("monitor".into())
        .spawn(work)?;
    Ok(())
}
