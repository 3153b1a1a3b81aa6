//! The process between the agent and a command, which ends whatever the command has started.
//!
//! It is this same program under another name. As a subreaper it becomes the parent of every orphan
//! below it, so no `setsid` or double fork takes a process out of its reach.
//!
//! Its stdin is a socket whose other end only the agent holds, and which the kernel closes however
//! the agent dies. The agent sends the command as a line of JSON. The guard answers with two
//! integers: the error in starting it, or 0, and later its wait status.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper,
    set_parent_process_death_signal, wait,
};

/// The guard's `argv[0]`.
pub const NAME: &str = "flume-wal-exec-guard";

/// How long processes have between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(1);

/// If this process was started as a guard, it is one, and never returns.
pub fn run_guard_if_asked() {
    if std::env::args_os().next().is_some_and(|name| name == NAME) {
        process::exit(guard().is_err().into());
    }
}

/// Returns when it has no descendant left.
fn guard() -> io::Result<()> {
    let mut line = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut report = |number: i32| drop(line.write_all(&number.to_le_bytes()));
    let mut words = String::new();
    io::stdin().read_line(&mut words)?;
    let nothing = fs::File::open("/")?;
    let started = start(&serde_json::from_str::<Vec<String>>(&words)?);
    let errno = |error: &io::Error| error.raw_os_error().unwrap_or(libc::EINVAL);
    report(started.as_ref().map_or_else(errno, |_| 0));
    // It is kept, as its stdin stays open and empty, as under Flume.
    let child = started?;
    let command = Pid::from_child(&child);
    // SAFETY: no handler is installed, and stdout and stderr stay open, as std requires.
    unsafe {
        // Only now, or the command would ignore these too.
        for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
            libc::signal(signal, libc::SIG_IGN);
        }
        // The agent reads the command's output until nobody has it open.
        libc::dup2(nothing.as_raw_fd(), libc::STDOUT_FILENO);
        libc::dup2(nothing.as_raw_fd(), libc::STDERR_FILENO);
    }
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        end_descendants(command);
        process::exit(1);
    });
    while let Ok(Some((ended, status))) = retry_on_intr(|| wait(WaitOptions::empty())) {
        if ended == command {
            report(status.as_raw());
        }
    }
    Ok(())
}

fn start(words: &[String]) -> io::Result<Child> {
    set_child_subreaper(Some(getpid()))?;
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe {
        // For when the guard itself is killed.
        command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?));
    }
    // A group of its own keeps a script's `kill 0` from the guard.
    let command = command.args(arguments).process_group(0);
    command.stdin(Stdio::piped()).spawn()
}

/// Gives up on those that outlast SIGKILL, as another user's processes do.
fn end_descendants(command: Pid) {
    let signal_all = |signal| {
        for pid in descendants().unwrap_or(vec![command]) {
            let _ = kill_process(pid, signal);
        }
    };
    signal_all(Signal::TERM);
    thread::sleep(GRACE);
    let started = Instant::now();
    // Again and again, as one may have forked since the list was made.
    while started.elapsed() < GRACE {
        signal_all(Signal::KILL);
        thread::sleep(GRACE / 20);
    }
}

/// Parents before their children. `None` if /proc has the numbers of another namespace.
fn descendants() -> Option<Vec<Pid>> {
    let pid = |text: &str| Pid::from_raw(text.parse().ok().filter(|&it| it > 0)?);
    let own = pid(fs::read_link("/proc/self").ok()?.to_str()?).filter(|&it| it == getpid())?;
    let parentage = |entry: fs::DirEntry| {
        let child = pid(entry.file_name().to_str()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The program's name, in parentheses, is followed by the state and the parent.
        let rest = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        Some((pid(rest.split_whitespace().nth(1)?)?, child))
    };
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    for (parent, child) in fs::read_dir("/proc").ok()?.flatten().filter_map(parentage) {
        children.entry(parent).or_default().push(child);
    }
    let (mut found, mut next) = (vec![own], 0);
    while let Some(&parent) = found.get(next) {
        found.extend(children.remove(&parent).unwrap_or_default());
        next += 1;
    }
    Some(found.split_off(1))
}
