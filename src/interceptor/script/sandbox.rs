//! A Luau machine that can reach nothing outside itself, with limits on time and memory.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use mlua::chunk::ChunkMode;
use mlua::{Buffer, Error, Function, Lua, Table, Value, Variadic};

use super::clock::{Clock, Overdue};
use super::{events, json};
use crate::event::Event;
use crate::text::printable;

/// What the script is called within Luau, which would shorten a path.
pub const CHUNK: &str = "script";

/// They load code, or reach into the environments of functions.
const REMOVED: [&str; 4] = ["require", "loadstring", "getfenv", "setfenv"];

/// The script's own start may take this many times as long as an event.
const START_FACTOR: u32 = 10;

/// How much of an error's text, or of a printed line, is kept.
const SHOWN_CHARS: usize = 300;

/// A script, and its limits.
pub struct Program {
    /// For errors: its file.
    pub name: String,
    pub text: String,
    pub timeout: Duration,
    pub max_memory: usize,
}

pub struct Sandbox {
    /// The script, as `driver.luau` wraps it, and what that shares with us.
    driver: Function,
    progress: Buffer,
    shared: Table,
    clock: Arc<Clock>,
    lua: Lua,
}

/// Why a script failed.
pub struct Fault {
    /// With the script's name and line.
    pub text: String,
    /// Whether it came to a limit, and whether that was the one on memory.
    pub is_limit: bool,
    pub is_memory: bool,
}

impl Sandbox {
    /// Runs the script's top level.
    pub fn new(program: &Program) -> Result<Sandbox, Fault> {
        let lua = Lua::new();
        let prepare = || {
            let progress = lua.create_buffer([0; 8])?;
            Ok((
                Clock::new(&lua, progress.clone())?,
                progress,
                lua.create_table()?,
            ))
        };
        let (clock, progress, shared) = prepare().map_err(|error| explain(program, &error))?;
        let allowed = program.timeout.saturating_mul(START_FACTOR);
        let (driver, overdue) = clock.watch(allowed, || load(&lua, program, &progress, &shared));
        let driver = judge(program, allowed, overdue, driver)?;
        Ok(Sandbox {
            driver,
            progress,
            shared,
            clock,
            lua,
        })
    }

    /// Calls the script for the first few of `events`. Gives what it [made](events::texts) of each
    /// that it finished, and the fault of the next if there is one.
    pub fn call<'a>(
        &self,
        program: &Program,
        events: impl Iterator<Item = Event<'a>>,
    ) -> (Vec<u8>, Option<Fault>) {
        let (packed, count) = events::pack(events);
        self.progress.write_bytes(0, &[0; 8]);
        let call = || {
            self.driver
                .call::<()>((self.lua.create_buffer(packed)?, count))
        };
        let (outcome, overdue) = self.clock.watch(program.timeout, call);
        let fault = judge(program, program.timeout, overdue, outcome).err();
        match self.results(overdue) {
            Ok(results) => (results, fault),
            Err(error) => (Vec::new(), Some(explain(program, &error))),
        }
    }

    fn results(&self, overdue: Option<Overdue>) -> mlua::Result<Vec<u8>> {
        let mut results = vec![0; u32::from_le_bytes(self.progress.read_bytes(4)) as usize];
        if !results.is_empty() {
            self.shared
                .raw_get::<Buffer>(1)?
                .cursor()
                .read_exact(&mut results)?;
        }
        if let Some(overdue) = overdue {
            let in_time = events::texts(&results, &[]).take(overdue.event);
            results.truncate(in_time.map(|text| 4 + text.len()).sum());
        }
        Ok(results)
    }
}

fn judge<T>(
    program: &Program,
    allowed: Duration,
    overdue: Option<Overdue>,
    outcome: mlua::Result<T>,
) -> Result<T, Fault> {
    let Some(Overdue { line, .. }) = overdue else {
        return outcome.map_err(|error| explain(program, &error));
    };
    let (name, ms) = (&program.name, allowed.as_millis());
    Err(Fault {
        text: format!("{name}:{line}: it takes over {ms} ms; see `timeout`"),
        is_limit: true,
        is_memory: false,
    })
}

fn load(lua: &Lua, program: &Program, progress: &Buffer, shared: &Table) -> mlua::Result<Function> {
    let globals = lua.globals();
    (REMOVED.into_iter()).try_for_each(|name| globals.raw_remove(name))?;
    globals.raw_set("print", lua.create_function(print)?)?;
    globals.raw_set("json", json::library(lua)?)?;
    lua.sandbox(true)?;
    let driver: Function = lua
        .load(include_str!("driver.luau"))
        .set_name("=driver")
        .call((progress, shared))?;
    lua.set_memory_limit(program.max_memory.min(isize::MAX as usize))?;
    // Luau trusts bytecode, so the script is never taken for any.
    let chunk = lua.load(&program.text).set_mode(ChunkMode::Text);
    chunk.set_name(format!("={CHUNK}")).exec()?;
    let intercept = lua.globals().get::<Function>("intercept");
    driver.call(intercept.map_err(|_| Error::runtime("it defines no global function `intercept`"))?)
}

/// Luau's own would write to standard output, which is for the results of `try`.
fn print(_: &Lua, values: Variadic<Value>) -> mlua::Result<()> {
    let words = values.iter().map(|value| match value {
        Value::String(text) => Ok(shorten(&text.to_string_lossy())),
        other => other.to_string().map(|text| shorten(&text)),
    });
    let line = words.collect::<mlua::Result<Vec<_>>>()?.join(" ");
    let line = format!("script: {}\n", printable(line.as_bytes()));
    let _ = std::io::stderr().write_all(line.as_bytes());
    Ok(())
}

fn shorten(text: &str) -> String {
    text.chars().take(SHOWN_CHARS).collect()
}

fn explain(program: &Program, error: &Error) -> Fault {
    let mut cause = error;
    while let Error::CallbackError { cause: inner, .. } = cause {
        cause = inner;
    }
    let is_memory = matches!(cause, Error::MemoryError(_));
    let message = match cause {
        Error::MemoryError(_) => format!(
            "it needs over {} bytes; see `maxMemory`",
            program.max_memory
        ),
        Error::RuntimeError(message) | Error::SyntaxError { message, .. } => message.clone(),
        other => other.to_string(),
    };
    let message = message
        .split("\nstack traceback:")
        .next()
        .unwrap_or_default();
    // An error of a library, or one that is no text, has its line only in the traceback.
    let whole = error.to_string();
    let traced = whole
        .rsplit("stack traceback:")
        .next()
        .into_iter()
        .flat_map(str::lines);
    let mut traced = traced.filter_map(|frame| at_line(frame.trim_start()));
    let (line, message) =
        at_line(message).unwrap_or((traced.next().map_or("", |at| at.0), message));
    let colon = if line.is_empty() { "" } else { ":" };
    Fault {
        text: format!("{}{colon}{line}: {}", program.name, shorten(message.trim())),
        is_limit: is_memory,
        is_memory,
    }
}

/// The line and the rest of a text such as `script:3: oops`.
fn at_line(text: &str) -> Option<(&str, &str)> {
    let (line, rest) = text
        .strip_prefix(CHUNK)?
        .strip_prefix(':')?
        .split_once(':')?;
    line.parse::<u32>().is_ok().then_some((line, rest))
}
