//! A child process that cannot outlive its test, and what the kernel knows of it.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{fs, io, mem};

use rustix::process::{self, Pid, Signal};

/// How a process ended, and what it used.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub status: ExitStatus,
    /// User and system time.
    pub cpu: Duration,
    /// Never less than what the parent's heap held at the spawn.
    pub peak_rss_bytes: u64,
}

/// A process in a group of its own. Dropping this kills the group, and the kernel kills the
/// process when the thread that spawned it ends.
pub struct Process {
    pid: Pid,
    exit: Option<Exit>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let die_with_parent = || {
            Ok(process::set_parent_process_death_signal(Some(
                Signal::KILL,
            ))?)
        };
        // SAFETY: the closure makes one system call and neither allocates nor locks.
        unsafe { command.pre_exec(die_with_parent) };
        let child = command.stdin(Stdio::null()).process_group(0).spawn()?;
        Ok(Self {
            pid: Pid::from_child(&child),
            exit: None,
        })
    }

    pub fn id(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Signals the process, unless it has ended: its id may then be another's.
    pub fn signal(&self, signal: Signal) {
        if self.exit.is_none() {
            process::kill_process(self.pid, signal).expect("cannot signal a child");
        }
    }

    /// Kills the whole group with SIGKILL. If the process had already ended, says how.
    pub fn kill(&mut self) -> Exit {
        if self.exit.is_none() {
            // It fails only if the group is already empty.
            let _ = process::kill_process_group(self.pid, Signal::KILL);
        }
        self.wait()
    }

    /// How the process ended, if it has.
    pub fn exit(&mut self) -> Option<Exit> {
        self.reap(libc::WNOHANG)
    }

    /// Waits for the end, without a deadline.
    pub fn wait(&mut self) -> Exit {
        self.reap(0).expect("a blocking wait returned early")
    }

    /// The standard library's `wait` does not report usage.
    fn reap(&mut self, options: i32) -> Option<Exit> {
        if self.exit.is_some() {
            return self.exit;
        }
        let mut status = 0;
        // SAFETY: `rusage` holds only integers, for which zero is valid.
        let mut usage: libc::rusage = unsafe { mem::zeroed() };
        // SAFETY: both pointers are to live values of the right type.
        let reaped =
            unsafe { libc::wait4(self.pid.as_raw_pid(), &mut status, options, &mut usage) };
        assert!(reaped >= 0, "cannot wait: {}", io::Error::last_os_error());
        let time =
            |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        self.exit = (reaped > 0).then(|| Exit {
            status: ExitStatus::from_raw(status),
            cpu: time(usage.ru_utime) + time(usage.ru_stime),
            peak_rss_bytes: usage.ru_maxrss as u64 * 1024,
        });
        self.exit
    }

    /// Whether a thread is running or waiting for the disk at this moment.
    pub fn is_busy(&self) -> bool {
        self.of_each_thread("stat").any(|stat| {
            let after_name = stat.rsplit_once(") ");
            after_name.is_some_and(|(_, fields)| fields.starts_with(['R', 'D']))
        })
    }

    /// The CPU time of the threads that are alive, to the nanosecond.
    pub fn cpu(&self) -> Duration {
        let nanos = self
            .of_each_thread("schedstat")
            .map(|stat| first_number(&stat));
        Duration::from_nanos(nanos.sum())
    }

    /// The CPU time of all threads so far, in the kernel's ticks of 10 ms.
    pub fn coarse_cpu(&self) -> Duration {
        let stat = fs::read_to_string(self.proc("stat")).expect("the process has ended");
        let after_name = stat.rsplit(") ").next().unwrap_or_default();
        let user_and_system = after_name.split(' ').skip(11).take(2).map(first_number);
        Duration::from_millis(10 * user_and_system.sum::<u64>())
    }

    pub fn rss_bytes(&self) -> u64 {
        self.status_bytes("VmRSS:")
    }

    pub fn peak_rss_bytes(&self) -> u64 {
        self.status_bytes("VmHWM:")
    }

    /// The peak without the program's own pages, of which an unoptimised build has many.
    pub fn peak_data_bytes(&self) -> u64 {
        self.peak_rss_bytes()
            .saturating_sub(self.status_bytes("RssFile:"))
    }

    /// The heap and the stacks.
    pub fn anonymous_bytes(&self) -> u64 {
        self.status_bytes("RssAnon:")
    }

    pub fn threads(&self) -> usize {
        self.of_each_thread("stat").count()
    }

    pub fn open_descriptors(&self) -> usize {
        fs::read_dir(self.proc("fd"))
            .expect("the process has ended")
            .count()
    }

    fn status_bytes(&self, key: &str) -> u64 {
        let status = fs::read_to_string(self.proc("status")).unwrap_or_default();
        first_number(status.split_once(key).expect("the process has ended").1) * 1024
    }

    fn of_each_thread(&self, file: &str) -> impl Iterator<Item = String> {
        let threads = fs::read_dir(self.proc("task"))
            .into_iter()
            .flatten()
            .flatten();
        threads.flat_map(move |thread| fs::read_to_string(thread.path().join(file)))
    }

    fn proc(&self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.id()).into()
    }
}

/// Runs a tool, and gives what it prints. Panics unless it succeeds.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(
        output.status.success(),
        "{command:?}: {}\n{out}{err}",
        output.status
    );
    out.into()
}

fn first_number(text: &str) -> u64 {
    let word = text.split_whitespace().next();
    word.and_then(|word| word.parse().ok())
        .expect("a number from /proc")
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wait_until;

    #[test]
    fn a_dropped_process_is_gone() {
        let process = Process::spawn(Command::new("sleep").arg("600")).unwrap();
        let entry = process.proc("stat");
        assert!(entry.exists());
        drop(process);
        assert!(!entry.exists());
    }

    #[test]
    fn a_sleeping_process_is_told_from_a_busy_one() {
        let asleep = Process::spawn(Command::new("sleep").arg("600")).unwrap();
        let spinning =
            Process::spawn(Command::new("sh").args(["-c", "while :; do :; done"])).unwrap();
        wait_until("one sleeps and one spins", || {
            !asleep.is_busy() && spinning.is_busy()
        });
    }

    #[test]
    fn a_kill_does_not_hide_an_earlier_exit() {
        let mut process = Process::spawn(Command::new("sh").args(["-c", "exit 3"])).unwrap();
        wait_until("it ends", || process.exit().is_some());
        assert_eq!(process.kill().status.code(), Some(3));
    }
}
