//! A command that cannot outlive the agent: our end of the line to its [guard](super::guard).

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use super::guard;

/// Dropping it ends the command and all its descendants, and waits for that.
pub struct Job {
    /// Its stdout and stderr are the command's.
    pub guard: Child,
    line: UnixStream,
    status: Option<ExitStatus>,
}

impl Job {
    pub fn start(words: &[String]) -> io::Result<Job> {
        let (line, other_end) = UnixStream::pair()?;
        let guard = Command::new("/proc/self/exe")
            .arg0(guard::NAME)
            .process_group(0)
            .stdin(OwnedFd::from(other_end))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(guard_failed)?;
        let mut job = Job {
            guard,
            line,
            status: None,
        };
        writeln!(job.line, "{}", serde_json::to_string(words)?).map_err(guard_failed)?;
        match job.next_report().map_err(guard_failed)? {
            0 => Ok(job),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    /// How the command ended, if it has or does within `patience`, which may not be zero.
    pub fn wait(&mut self, patience: Duration) -> io::Result<Option<ExitStatus>> {
        if self.status.is_none() {
            self.line.set_read_timeout(Some(patience))?;
            match self.next_report() {
                Ok(raw) => self.status = Some(ExitStatus::from_raw(raw)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(guard_failed(error)),
            }
        }
        Ok(self.status)
    }

    fn next_report(&mut self) -> io::Result<i32> {
        let mut bytes = [0; 4];
        self.line.read_exact(&mut bytes)?;
        Ok(i32::from_le_bytes(bytes))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.line.shutdown(Shutdown::Write);
        let _ = self.guard.wait();
    }
}

fn guard_failed(error: io::Error) -> io::Error {
    io::Error::other(format!("its guard, /proc/self/exe, failed: {error}"))
}
