//! Tells systemd how the agent is, if it was started by a unit of `Type=notify`.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// The store is open, Flume's backlog is taken over, and every component has been started.
pub const READY: &str = "READY=1";
pub const STOPPING: &str = "STOPPING=1";

pub fn notify(state: &str) {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else {
        return;
    };
    let send = || -> io::Result<usize> {
        let address = match socket.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(&socket)?,
        };
        UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address)
    };
    if let Err(error) = send() {
        tracing::warn!("cannot tell systemd {state} through NOTIFY_SOCKET: {error}");
    }
}

/// The system's unit whose main process this is, if it is one's.
pub fn unit() -> Option<String> {
    std::env::var("SYSTEMD_EXEC_PID")
        .ok()
        .filter(|pid| *pid == std::process::id().to_string())?;
    unit_of(&std::fs::read_to_string("/proc/self/cgroup").ok()?).map(str::to_owned)
}

fn unit_of(cgroups: &str) -> Option<&str> {
    let paths = cgroups
        .lines()
        .filter(|line| line.contains(":/system.slice/"));
    paths
        .filter_map(|path| path.rsplit('/').next())
        .find(|last| last.ends_with(".service"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_unit_of_the_system_is_named() {
        assert_eq!(
            unit_of("0::/system.slice/flume-wal.service\n"),
            Some("flume-wal.service")
        );
        assert_eq!(
            unit_of("0::/user.slice/user@1000.service/app.slice/a.service\n"),
            None
        );
    }
}
