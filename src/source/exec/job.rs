//! A command in a process group that cannot outlive the agent.
//!
//! The group's leader is a small shell that waits for the end of a pipe which only the agent holds.
//! The kernel closes that however the agent dies, and the shell then ends the group. The leader is
//! reaped last, so the group's id is never anybody else's while we signal it.
//!
//! A command that makes a group of its own, as `timeout` does, gets SIGTERM from the kernel instead,
//! when the thread that started it ends. So a job must be dropped by that thread.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};

const GUARD: &str =
    "trap '' TERM INT HUP; echo; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0";

/// How long the group has between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(1);

pub struct Job {
    /// Its stdin stays open and empty, as under Flume.
    pub command: Child,
    guard: Guard,
}

struct Guard(Child);

impl Job {
    pub fn start(words: &[String]) -> io::Result<Job> {
        let guard = Guard::start()
            .map_err(|error| io::Error::other(format!("its guard, /bin/sh, failed: {error}")))?;
        let mut command = Command::new(&words[0]);
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe {
            command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?));
        }
        let command = command
            .args(&words[1..])
            .process_group(guard.0.id() as i32)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        Ok(Job { command, guard })
    }

    /// Asks every process of the group to end.
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
    }

    fn signal(&mut self, signal: Signal) {
        // Until the command is reaped, a group with its id can only be one that it made.
        if let Ok(None) = self.command.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.command), signal);
        }
        self.guard.signal(signal);
    }

    /// How the command ended, if it does within [`GRACE`].
    pub fn wait(&mut self) -> io::Result<Option<ExitStatus>> {
        let started = Instant::now();
        loop {
            match self.command.try_wait()? {
                None if started.elapsed() < GRACE => {
                    std::thread::sleep(started.elapsed() / 4 + Duration::from_micros(200));
                }
                status => return Ok(status),
            }
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        // It may have joined yet another group.
        let _ = self.command.kill();
        let _ = self.command.wait();
    }
}

impl Guard {
    /// Returns once the shell ignores SIGTERM, which it says with an empty line.
    fn start() -> io::Result<Guard> {
        let mut guard = Command::new("/bin/sh")
            .args(["-c", GUARD])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .map(Guard)?;
        let mut ready = guard.0.stdout.take().expect("it is piped");
        io::Read::read_exact(&mut ready, &mut [0])?;
        Ok(guard)
    }

    fn signal(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.0), signal);
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.0.wait();
    }
}
