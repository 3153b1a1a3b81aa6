//! A Luau machine that can reach nothing outside itself, with limits on time and memory.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mlua::chunk::ChunkMode;
use mlua::debug::Debug;
use mlua::{BString, Error, Function, Lua, LuaString, Value, Variadic, VmState};
use rustix::time::{ClockId, clock_gettime};

use super::{events, json};
use crate::event::{Event, Pile};
use crate::text::printable;

/// What the script is called within Luau, which would shorten a path.
const CHUNK: &str = "script";

/// They load code, or reach into the environments of functions.
const REMOVED: [&str; 4] = ["require", "loadstring", "getfenv", "setfenv"];

/// Reading the clock is a system call, so it is done at every so many calls and rounds of a loop.
const STEPS_PER_LOOK: u64 = 16;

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
    /// The script, as `driver.luau` wraps it.
    step: Function,
    /// A function does not keep its machine alive.
    _lua: Lua,
    clock: Arc<Clock>,
}

/// Why a script failed.
pub struct Fault {
    /// With the script's name and line.
    pub text: String,
    /// Whether it came to a limit, and whether that was the one on memory.
    pub is_limit: bool,
    pub is_memory: bool,
}

/// Counts processor time, so that a busy machine makes no dead letters. One thread uses it at a time.
#[derive(Default)]
struct Clock {
    allowed_ns: AtomicU64,
    steps: AtomicU64,
    /// Set at the first look, which most calls end before.
    deadline_ns: AtomicU64,
    /// The line at which the time ran out; 0 while it has not.
    overdue_at: AtomicU64,
}

impl Sandbox {
    /// Runs the script's top level.
    pub fn new(program: &Program) -> Result<Sandbox, Fault> {
        let (lua, clock) = (Lua::new(), Arc::<Clock>::default());
        let watch = clock.clone();
        lua.set_interrupt(move |lua| watch.step(lua));
        clock.wind(program.timeout.saturating_mul(START_FACTOR));
        let step = clock.judge(program, load(&lua, program))?;
        Ok(Sandbox {
            step,
            _lua: lua,
            clock,
        })
    }

    /// Adds what the script makes of `event` to `passed`, or fails and adds nothing.
    pub fn call(&self, program: &Program, event: Event, passed: &mut Pile) -> Result<(), Fault> {
        self.clock.wind(program.timeout);
        let headers = events::pack_headers(event);
        let called = self
            .step
            .call((LuaString::wrap(event.body()), LuaString::wrap(headers)));
        let packed: BString = self.clock.judge(program, called)?;
        let added = events::unpack(&packed, passed).map_err(Error::runtime);
        self.clock.judge(program, added)
    }
}

fn load(lua: &Lua, program: &Program) -> mlua::Result<Function> {
    let globals = lua.globals();
    (REMOVED.into_iter()).try_for_each(|name| globals.raw_remove(name))?;
    globals.raw_set("print", lua.create_function(print)?)?;
    globals.raw_set("json", json::library(lua)?)?;
    lua.sandbox(true)?;
    let driver: Function = lua
        .load(include_str!("driver.luau"))
        .set_name("=driver")
        .eval()?;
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

impl Clock {
    fn wind(&self, allowed: Duration) {
        let allowed_ns = allowed.as_nanos().try_into().unwrap_or(u64::MAX);
        self.allowed_ns.store(allowed_ns, Relaxed);
        for counter in [&self.steps, &self.deadline_ns, &self.overdue_at] {
            counter.store(0, Relaxed);
        }
    }

    /// Once the time is up every step fails, so that `pcall` is no way to go on.
    fn step(&self, lua: &Lua) -> mlua::Result<VmState> {
        let steps = self.steps.load(Relaxed) + 1;
        self.steps.store(steps, Relaxed);
        if steps.is_multiple_of(STEPS_PER_LOOK) && self.overdue_at.load(Relaxed) == 0 {
            self.look(lua);
        }
        match self.overdue_at.load(Relaxed) {
            0 => Ok(VmState::Continue),
            _ => Err(Error::runtime("the time is up")),
        }
    }

    fn look(&self, lua: &Lua) {
        let now = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let now_ns = now.as_nanos() as u64;
        match self.deadline_ns.load(Relaxed) {
            0 => (self.deadline_ns).store(
                now_ns.saturating_add(self.allowed_ns.load(Relaxed)),
                Relaxed,
            ),
            deadline_ns if now_ns > deadline_ns => {
                let line = |at: &Debug| {
                    at.current_line()
                        .filter(|_| at.source().short_src.as_deref() == Some(CHUNK))
                };
                let line = (0..8).find_map(|level| lua.inspect_stack(level, line)?);
                self.overdue_at
                    .store(line.unwrap_or(1).max(1) as u64, Relaxed);
            }
            _ => {}
        }
    }

    /// A call that ran out of time has failed, even if it caught that.
    fn judge<T>(&self, program: &Program, outcome: mlua::Result<T>) -> Result<T, Fault> {
        let line = self.overdue_at.load(Relaxed);
        if line == 0 {
            return outcome.map_err(|error| explain(program, &error));
        }
        let (name, ms) = (&program.name, self.allowed_ns.load(Relaxed) / 1_000_000);
        Err(Fault {
            text: format!("{name}:{line}: it takes over {ms} ms; see `timeout`"),
            is_limit: true,
            is_memory: false,
        })
    }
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
