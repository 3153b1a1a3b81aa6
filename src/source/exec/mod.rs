//! The `exec` source: the lines that a command prints.

mod guard;
mod job;
mod output;
mod plain_tail;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::input::shown;
use super::lines::{Charset, Cr, Format};
use super::mishaps::Mishaps;
use super::tail::{self, HANDED_BACK, Options, Pattern};
use super::{
    Bequest, FileOffset, Guarantee, Handover, Intake, Positions, Saved, Source, SourceError,
};
use crate::config::{Component, Declaration, Invalid, Property, Settings};
use crate::text::printable;
pub use guard::run_guard_if_asked;
use job::Job;
use plain_tail::{PlainTail, follows_for_ever};

const COMMAND: Property<String> = Property::new(
    "command",
    "The command. Without `shell` it is split at white space, with no quotes, pipes or variables.",
);
const SHELL: Property<String> = Property::new(
    "shell",
    "Such as `/bin/bash -c`: gets `command` as one more argument.",
);
const RESTART: Property<bool> = Property::new(
    "restart",
    "Whether to run the command again after it exits.",
)
.default("false");
const RESTART_THROTTLE: Property<u64> =
    Property::new("restartThrottle", "Milliseconds to wait before that.").default("10000");
const LOG_STDERR: Property<bool> = Property::new(
    "logStdErr",
    "Whether to log what the command writes to stderr.",
)
.default("false");
const CHARSET: Property<Charset> = Property::new(
    "charset",
    "The character set of the output, and so of the bodies. It matters only for UTF-16.",
)
.default("UTF-8");
const NATIVE_TAIL: Property<bool> = Property::new(
    "nativeTail",
    "Whether a plain `tail -F FILE` or `tail -f FILE` is carried out by the agent itself, which \
     keeps its position across restarts.",
)
.default("true");

const DRAIN_TIMEOUT: Property<u64> = Property::new(
    "drainTimeout",
    "Milliseconds that `--drain` waits for output in all, before it ends the command. By default \
     the command runs to its end, but `tail -f` and `journalctl -f`, which have none, get 3000.",
);

const FOLLOWERS_DRAIN_MS: u64 = 3000;

pub const EXEC: Component<Box<dyn Source>> = Component {
    name: "exec",
    class: "org.apache.flume.source.ExecSource",
    doc: "Runs a command, and makes an event of each line that it prints.",
    properties: &[
        COMMAND.declaration,
        SHELL.declaration,
        RESTART.declaration,
        RESTART_THROTTLE.declaration,
        LOG_STDERR.declaration,
        CHARSET.declaration,
        NATIVE_TAIL.declaration,
        DRAIN_TIMEOUT.declaration,
        Declaration::unused("batchSize", "No effect: batches size themselves."),
        Declaration::unused("batchTimeout", "No effect: a line is committed at once."),
    ],
    build,
};

struct Exec {
    /// The program and its arguments. They may hold a password, so only the program is ever shown.
    words: Vec<String>,
    format: Format,
    restart: Option<Duration>,
    log_stderr: bool,
    drain_timeout: Option<Duration>,
}

/// A `tail` command that the agent carries out itself.
struct NativeTail(Arc<Options>);

fn build(settings: &Settings) -> Result<Box<dyn Source>, Invalid> {
    let charset = Some(settings.get(&CHARSET)).filter(|it| it.newline().len() > 1);
    let format = Format {
        charset,
        output: charset.unwrap_or(Charset::UTF_8),
        cr: Cr::EndsLine,
        ..Format::default()
    };
    let throttle = Duration::from_millis(settings.get(&RESTART_THROTTLE));
    let restart = settings.get(&RESTART).then_some(throttle);
    let (log_stderr, native) = (settings.get(&LOG_STDERR), settings.get(&NATIVE_TAIL));
    let (shell, command) = (settings.optional(&SHELL), settings.require(&COMMAND)?);
    let endless = follows_for_ever(&command).then_some(FOLLOWERS_DRAIN_MS);
    let drain_timeout = settings.optional(&DRAIN_TIMEOUT).or(endless);
    let plain = PlainTail::parse(&command, shell.as_deref()).filter(|_| native);
    // A FIFO or a device has no positions.
    let plain = plain.filter(|it| !it.path.metadata().is_ok_and(|found| !found.is_file()));
    if let Some(PlainTail { path, start }) = plain
        && let Ok(pattern) = Pattern::literal(&path)
    {
        let options = Options {
            format,
            start,
            ..Options::new([pattern])
        };
        return Ok(Box::new(NativeTail(Arc::new(options))));
    }
    let split = shell.as_ref().unwrap_or(&command).split_whitespace();
    let mut words: Vec<String> = split.map(str::to_owned).collect();
    words.extend(shell.map(|_| command));
    if words.is_empty() || words.iter().any(|word| word.contains('\0')) {
        return Err(settings.error("command", "`command` cannot be run", "write a command"));
    }
    Ok(Box::new(Exec {
        words,
        format,
        restart,
        log_stderr,
        drain_timeout: drain_timeout.map(Duration::from_millis),
    }))
}

impl Source for Exec {
    fn guarantee(&self) -> Guarantee {
        Guarantee::Weaker("runs its command anew at each start, and loses unread output in a crash")
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        let (signal, mut mishaps) = (intake.signal(), Mishaps::default());
        if intake.draining() && self.drain_timeout.is_none() {
            tracing::info!(
                "source {:?}: `--drain` waits for the command to end. If it never does, set \
                 `drainTimeout`",
                intake.name()
            );
        }
        while !signal.is_stopped() {
            self.run_once(intake, &mut mishaps);
            if intake.draining() {
                break;
            }
            let again = self
                .restart
                .and_then(|pause| Instant::now().checked_add(pause));
            while !signal.is_stopped() && again.is_none_or(|at| Instant::now() < at) {
                signal.wait(again.map(|at| at.saturating_duration_since(Instant::now())));
            }
        }
        Ok(())
    }
}

impl Exec {
    fn run_once(&self, intake: &Intake, mishaps: &mut Mishaps) {
        let program = printable(self.words[0].as_bytes());
        let outcome = Job::start(&self.words).and_then(|job| {
            intake.problem("command", None);
            output::relay(job, self, intake, mishaps)
        });
        let next = match self.restart {
            Some(_) => "It is run again",
            None => "Set `restart = true` to have it run again",
        };
        let problem = match outcome {
            Ok(Some(status)) if !status.success() => {
                format!("`{program}` ended with {status}. {next}")
            }
            Err(error) => format!("cannot run `{program}`: {error}. Check `command` and `shell`"),
            Ok(Some(_)) if self.restart.is_none() => {
                return tracing::info!("source {:?}: `{program}` has finished", intake.name());
            }
            Ok(_) => return,
        };
        intake.problem("command", Some(problem));
    }
}

impl NativeTail {
    /// Flume's `tail` leaves no position, nor any sign that it has run. Skipping would be a guess
    /// toward loss, so what it may have shipped is sent, and counted.
    fn count_since_handback(&self, intake: &Intake) -> Result<(), SourceError> {
        let saved = intake.saved();
        if !saved.contains_key(HANDED_BACK) {
            return Ok(());
        }
        let bytes: u64 = self.offsets(&saved)?.iter().map(|it| it.lag).sum();
        if bytes > 0 {
            let text = format!(
                "{bytes} bytes have been written since the handback, and Flume may have shipped them too"
            );
            intake.recount("handback", &text);
        }
        intake.amend(saved, vec![(HANDED_BACK.into(), None)])?;
        Ok(())
    }
}

impl Handover for NativeTail {
    fn hand_back(&self, _: &Saved) -> Result<(String, Positions), String> {
        let note = "Flume runs `tail`, which has no position and repeats the last lines. Before \
            a return to flume-wal, move ours on with `flume-wal offsets --set`";
        Ok((note.into(), vec![(HANDED_BACK.into(), Some(Vec::new()))]))
    }
}

impl Source for NativeTail {
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        let path = Path::new(self.0.groups[0].pattern.text());
        tracing::info!(
            "source {:?}: following {} as TAILDIR would, instead of running `tail`, so that a \
             restart neither repeats nor misses lines. `nativeTail = false` runs the command",
            intake.name(),
            shown(path)
        );
        if path.metadata().is_ok_and(|it| !it.is_file()) {
            let text = format!(
                "{} is not a regular file. Set `nativeTail = false`",
                shown(path)
            );
            intake.problem("command", Some(text));
        }
        self.count_since_handback(intake)?;
        tail::run(&self.0, intake, &mut ())
    }

    fn offsets(&self, saved: &Saved) -> Result<Vec<FileOffset>, String> {
        tail::offsets(&self.0, saved)
    }

    fn set_offset(&self, saved: &Saved, path: &Path, position: u64) -> Result<Positions, String> {
        tail::set_offset(&self.0, saved, path, position)
    }

    fn left_behind(&self, saved: Saved) -> Saved {
        tail::left_behind(&self.0, saved)
    }

    fn will_take_over(&self, name: &str, saved: &Saved, bequest: &Bequest) -> bool {
        let adoption = tail::Adoption::new(&self.0, name, saved, bequest);
        !adoption.taken.is_empty()
    }

    fn handover(&self) -> Option<&dyn Handover> {
        Some(self)
    }
}
