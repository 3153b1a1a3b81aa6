//! The `script` interceptor: a function in Luau, called for each event.
//!
//! Invariant: an event is dropped only if the script says so. Whatever else goes wrong with one
//! makes it a dead letter, as it came.

mod clock;
mod events;
mod json;
mod sandbox;

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Interceptor, Passed, Refusals, Rejected};
use crate::channel::{Failure, Signal, Stopped};
use crate::config::{Component, Invalid, Property, Settings};
use crate::event::{Batch, Pile};
use crate::retry::Throttle;
use crate::text::printable;
use sandbox::{Fault, Program, Sandbox};

const FILE: Property<PathBuf> = Property::new(
    "file",
    "The script, which defines `function intercept(event)`. A reload takes up a change to it.",
);
const INLINE: Property<String> = Property::new("script", "The script itself, in place of `file`.");
const TIMEOUT: Property<NonZeroU64> =
    Property::new("timeout", "Milliseconds of processor time for one event.").default("100");
const MEMORY: Property<NonZeroUsize> = Property::new(
    "maxMemory",
    "Bytes for all that the script holds, the event included.",
)
.default("134217728");

pub const SCRIPT: Component<Box<dyn Interceptor>> = Component {
    name: "script",
    class: "",
    doc: "Changes, splits or drops events by a Luau script, which can reach nothing else. An event on \
          which it fails becomes a dead letter.",
    properties: &[
        FILE.declaration,
        INLINE.declaration,
        TIMEOUT.declaration,
        MEMORY.declaration,
    ],
    build,
};

/// Real scripts are a few kilobytes.
const MAX_SCRIPT_BYTES: u64 = 4 << 20;

struct Script {
    program: Program,
    state: Mutex<State>,
}

struct State {
    sandbox: Sandbox,
    signal: Signal,
    restarts: Throttle,
}

fn build(settings: &Settings) -> Result<Box<dyn Interceptor>, Invalid> {
    let (key, name, text) = match (settings.optional(&FILE), settings.optional(&INLINE)) {
        (Some(file), None) => {
            let text = read(&file).map_err(|why| {
                let remedy = "name a UTF-8 file; a relative path starts at the working directory";
                settings.error("file", format!("the script cannot be read: {why}"), remedy)
            })?;
            ("file", file.display().to_string(), text)
        }
        (None, Some(text)) => ("script", "script".into(), text),
        _ => {
            let message = "a `script` interceptor needs exactly one script";
            return Err(settings.error("file", message, "give either `file` or `script`"));
        }
    };
    let program = Program {
        name,
        text,
        timeout: Duration::from_millis(settings.get(&TIMEOUT).get()),
        max_memory: settings.get(&MEMORY).get(),
    };
    let sandbox = Sandbox::new(&program).map_err(|fault| {
        let remedy = "mend it; it is Luau, and defines `function intercept(event) ... end`";
        settings.error(
            key,
            format!("the script cannot run: {}", fault.text),
            remedy,
        )
    })?;
    let state = Mutex::new(State {
        sandbox,
        signal: Signal::default(),
        restarts: Throttle::default(),
    });
    Ok(Box::new(Script { program, state }))
}

fn read(file: &PathBuf) -> std::io::Result<String> {
    let facts = file.metadata()?;
    if !facts.is_file() || facts.len() > MAX_SCRIPT_BYTES {
        return Err(std::io::Error::other("it is no file of at most 4 MiB"));
    }
    let text = std::fs::read_to_string(file)?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

impl Interceptor for Script {
    fn start(&self, signal: &Signal) -> Result<(), Failure> {
        self.state.lock().signal = signal.clone();
        Ok(())
    }

    fn signature(&self) -> &str {
        &self.program.text
    }

    fn intercept(&self, batch: Batch, rejected: &mut Rejected) -> Passed {
        let mut state = self.state.lock();
        let (mut passed, mut refusals) = (Pile::default(), Refusals::default());
        passed.set_time(batch.ingested_ms());
        passed.expect_bytes(batch.text().len());
        let (mut next, mut restarted_at) = (0, None);
        while next < batch.len() {
            let (results, fault) = state
                .sandbox
                .call(&self.program, batch.events_in(next..batch.len()));
            for (result, event) in
                events::texts(&results, &[]).zip(batch.events_in(next..batch.len()))
            {
                if let Err(why) = events::unpack(result, event, &mut passed) {
                    refusals.add(next, format!("{}: {why}", self.program.name));
                }
                next += 1;
            }
            let Some(mut fault) = fault.filter(|_| next < batch.len()) else {
                continue;
            };
            // What fills the memory may be left from earlier events, so this one gets a fresh sandbox.
            if fault.is_memory && restarted_at.replace(next) != Some(next) {
                match self.restart(&mut state, &fault) {
                    Ok(()) => continue,
                    Err(other) => fault = other,
                }
            }
            // A batch of such events would hold a stop or a reload up for minutes.
            if fault.is_limit && state.signal.is_stopped() {
                return Err(Stopped.into());
            }
            refusals.add(next, fault.text);
            next += 1;
        }
        refusals.reject(&batch, rejected);
        Ok(passed.finish())
    }
}

impl Script {
    fn restart(&self, state: &mut State, fault: &Fault) -> Result<(), Fault> {
        if state.restarts.allows(crate::event::now_ms()) {
            let text = printable(fault.text.as_bytes());
            tracing::warn!("{text}; it starts afresh, and forgets what it has kept");
        }
        Sandbox::new(&self.program).map(|fresh| state.sandbox = fresh)
    }
}
