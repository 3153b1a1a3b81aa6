//! Takes a command's output to the intake.
//!
//! While the channel is full nothing is read, so the pipe fills and the command waits.

use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::process::{ChildStderr, ChildStdout, ExitStatus};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::Exec;
use super::guard::GRACE;
use super::job::Job;
use crate::source::lines::{Block, End, Format};
use crate::source::mishaps::Mishaps;
use crate::source::{Intake, Put};
use crate::text::printable;

/// How often a command that is to be run again is checked for having exited.
const EXIT_CHECK: Duration = Duration::from_millis(200);

/// The most of one line on stderr that is logged at a time.
const STDERR_LINE_BYTES: usize = 4096;

/// Relays the output of `job` to its end, and gives how the command ended unless we ended it.
pub fn relay(
    mut job: Job,
    exec: &Exec,
    intake: &Intake,
    mishaps: &mut Mishaps,
) -> io::Result<Option<ExitStatus>> {
    let stdout = job.guard.stdout.take().expect("it is piped");
    let stderr = job.guard.stderr.take().expect("it is piped");
    // Only a speed-up, which the system's limits may refuse.
    let _ = rustix::pipe::fcntl_setpipe_size(&stdout, wal::FRAME_BYTES);
    let (cancelled, cancel) = io::pipe()?;
    let (signal, cancelled) = (intake.signal(), &cancelled);
    std::thread::scope(|scope| {
        let (done, finished) = mpsc::channel();
        scope.spawn(move || log_stderr(stderr, cancelled, exec.log_stderr, intake.name()));
        scope.spawn(move || {
            let _ = done.send(relay_stdout(stdout, cancelled, exec, intake, mishaps));
            signal.wake();
        });
        // A child in the background can hold the pipe, which must not put off a restart.
        let restarts = exec.restart.is_some() && !intake.draining();
        let mut result = None;
        while result.is_none() && !signal.is_stopped() {
            signal.wait(restarts.then_some(EXIT_CHECK));
            let exited = restarts && !matches!(job.wait(Duration::from_micros(1)), Ok(None));
            result = finished.try_recv().ok().or(exited.then_some(Ok(true)));
        }
        let status = match result {
            Some(Ok(true)) => job.wait(GRACE),
            Some(Err(error)) => Err(error),
            _ => Ok(None),
        };
        // What the command prints as it ends is still taken, if the channel has room.
        drop((job, cancel));
        status
    })
}

/// Says whether it came to the end of the output.
fn relay_stdout(
    stdout: ChildStdout,
    cancelled: &PipeReader,
    exec: &Exec,
    intake: &Intake,
    mishaps: &Mishaps,
) -> io::Result<bool> {
    let mut lines = Lines {
        mishaps,
        format: exec.format.clone(),
        pending: Vec::new(),
        offset: 0,
        in_long_line: false,
    };
    let mut patience = exec.drain_timeout.filter(|_| intake.draining());

    loop {
        let started = Instant::now();
        let readable = wait_readable(&stdout, cancelled, patience)?;
        patience = patience.map(|left| left.saturating_sub(started.elapsed()));
        // When the wait is cut short, one more read takes all that the pipe holds.
        let read = lines.take_from(&stdout)?;
        if !lines.put(read, End::Open { settled: 0 }, intake)? {
            return Ok(false);
        }
        if !readable || read == 0 {
            let timed_out = !readable && intake.draining();
            lines.finish(timed_out, intake)?;
            return Ok(readable);
        }
    }
}

/// Output that is not yet a whole line.
struct Lines<'a> {
    mishaps: &'a Mishaps,
    format: Format,
    pending: Vec<u8>,
    offset: u64,
    in_long_line: bool,
}

impl Lines<'_> {
    /// Adds all that `pipe` holds, without waiting, and gives how much that was.
    fn take_from(&mut self, pipe: &ChildStdout) -> io::Result<usize> {
        let waiting = rustix::io::ioctl_fionread(pipe)? as usize;
        if waiting == 0 {
            return Ok(0);
        }
        self.pending.reserve(waiting);
        Ok(rustix::io::read(pipe, spare_capacity(&mut self.pending))?)
    }

    /// Puts a last line that has no end, unless it is we who cut the command short.
    fn finish(&mut self, timed_out: bool, intake: &Intake) -> io::Result<()> {
        let (source, stopped) = (intake.name(), intake.signal().is_stopped());
        if timed_out && !stopped {
            tracing::warn!(
                "source {source:?}: the command is ended, as `--drain` has waited for it as long \
                 as `drainTimeout` allows"
            );
        }
        let half = self.pending.last().is_some_and(|&last| last != b'\r');
        if half && (timed_out || stopped) {
            let bytes = self.pending.len();
            tracing::warn!("source {source:?}: {bytes} bytes of an unfinished line are dropped");
            return Ok(());
        }
        self.put(0, End::Final, intake).map(drop)
    }

    /// Puts the lines that the last `fresh` bytes complete. `false` if the agent stopped before
    /// there was room.
    fn put(&mut self, fresh: usize, end: End, intake: &Intake) -> io::Result<bool> {
        let recent = (self.pending.len() - fresh).saturating_sub(1);
        let has_end = memchr::memchr2(b'\n', b'\r', &self.pending[recent..]).is_some();
        if !has_end && end != End::Final && self.pending.len() < self.format.max_block_bytes() {
            return Ok(true);
        }
        if self.offset == 0 && self.pending.len() >= 2 {
            self.format = self.format.of_input(&self.pending).into_owned();
        }
        let mut bytes = Bytes::from(std::mem::take(&mut self.pending));
        while !bytes.is_empty() {
            let (offset, in_long_line) = (self.offset, self.in_long_line);
            let block = Block {
                bytes: bytes.clone(),
                offset,
                in_long_line,
                end,
            };
            let cut = self
                .format
                .cut(&block, intake.max_events())
                .map_err(io::Error::other)?;
            if cut.consumed == 0 {
                break;
            }
            if cut.in_long_line && !in_long_line {
                let input = format!("source {:?}", intake.name());
                self.format.note_long_line(&input, offset, self.mishaps);
                self.mishaps.report(intake);
            }
            bytes = bytes.slice(cut.consumed..);
            (self.offset, self.in_long_line) = (offset + cut.consumed as u64, cut.in_long_line);
            let put = Put {
                batches: cut.batch.into_iter().collect(),
                positions: Vec::new(),
            };
            // Unlike `put`, this goes on after a stop for as long as it need not wait.
            if intake.signal().block_on(intake.put_async(put)).is_err() {
                return Ok(false);
            }
        }
        self.pending = bytes.to_vec();
        Ok(true)
    }
}

fn log_stderr(mut stderr: ChildStderr, cancelled: &PipeReader, wanted: bool, source: &str) {
    let log = |line: &[u8]| {
        let line = printable(line.trim_ascii_end());
        tracing::info!("source {source:?}: stderr: {line}");
    };
    let mut line = Vec::new();
    let mut chunk = [0; STDERR_LINE_BYTES];
    while let Ok(true) = wait_readable(&stderr, cancelled, None)
        && let Ok(read @ 1..) = stderr.read(&mut chunk)
    {
        for piece in chunk[..read]
            .split_inclusive(|&byte| byte == b'\n')
            .filter(|_| wanted)
        {
            line.extend_from_slice(piece);
            if line.ends_with(b"\n") || line.len() >= STDERR_LINE_BYTES {
                log(&std::mem::take(&mut line));
            }
        }
    }
    if !line.is_empty() {
        log(&line);
    }
}

/// Waits until a read of `pipe` will not block. A process that has left the group can keep the
/// pipe open for ever, so the wait also ends when `cancelled` is closed.
fn wait_readable(
    pipe: &impl AsFd,
    cancelled: &PipeReader,
    limit: Option<Duration>,
) -> io::Result<bool> {
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    let mut polled = [
        PollFd::new(pipe, PollFlags::IN),
        PollFd::new(cancelled, PollFlags::IN),
    ];
    while let Err(error) = poll(&mut polled, limit.as_ref()) {
        if error != Errno::INTR {
            return Err(error.into());
        }
    }
    let [pipe, cancelled] = polled.map(|it| it.revents());
    Ok(pipe.contains(PollFlags::HUP) || (!pipe.is_empty() && cancelled.is_empty()))
}
