//! Receives datagrams, and counts those that are dropped.
//!
//! While the channel is full the socket is not read. The kernel then keeps what its buffer holds
//! and drops the rest, so its counter is the one count of the loss.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use tokio::net::UdpSocket;
use tokio::sync::Notify;

use super::{Endpoint, Hub, LAST_READS, Mishap};
use crate::source::{Guarantee, Intake, SourceError};

/// What a source promises that takes datagrams.
pub const UDP_GUARANTEE: Guarantee =
    Guarantee::Weaker("UDP loses what is sent while the agent is down or its channel is full");

/// No datagram is longer.
const MAX_DATAGRAM_BYTES: usize = 1 << 16;

/// How often the kernel's counter is read, for as long as datagrams come or wait.
const COUNT_EVERY: Duration = Duration::from_secs(1);

const DROPPED: Mishap = Mishap {
    what: "datagrams dropped",
    why: "They came faster than the channel took them; \
          send over TCP, or raise the sysctl net.core.rmem_max to ride out bursts",
};

/// The whole of a UDP source's `run`: has `receive` put each datagram, without its final LF, into
/// the outbox, until the source is stopped.
pub fn serve_udp(
    intake: &Intake,
    endpoint: &Endpoint,
    receive: impl AsyncFnMut(&[u8], SocketAddr, &Hub),
) -> Result<(), SourceError> {
    if intake.draining() {
        return Ok(());
    }
    let socket = endpoint.open(intake)?.remove(0);
    super::run(intake, None, async |hub| {
        let socket = UdpSocket::from_std(socket.into())?;
        let (heard, mut counted) = (Notify::new(), 0);
        let mut count_drops = || {
            let drops = kernel_drops(&socket)?;
            let new = drops.wrapping_sub(std::mem::replace(&mut counted, drops));
            hub.mishaps.count(DROPPED, new.into());
            io::Result::Ok(())
        };
        let keep_counting = async {
            loop {
                if hub.outbox.has_room() {
                    heard.notified().await;
                }
                tokio::time::sleep(COUNT_EVERY).await;
                count_drops()?;
            }
        };
        let overdue = async {
            hub.signal.stopped().await;
            tokio::time::sleep(LAST_READS).await;
        };
        tokio::select! {
            result = read(&socket, &hub, &heard, receive) => result?,
            result = keep_counting => return result,
            () = overdue => {}
        }
        count_drops()?;
        hub.mishaps.count(DROPPED, discard_rest(socket.into_std()?));
        Ok(())
    })
}

/// Returns once the source is stopped and the socket is empty.
async fn read(
    socket: &UdpSocket,
    hub: &Hub,
    heard: &Notify,
    mut receive: impl AsyncFnMut(&[u8], SocketAddr, &Hub),
) -> io::Result<()> {
    let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
    let mut stopped = std::pin::pin!(async {
        hub.signal.stopped().await;
        // This lets the runtime learn whether the socket has something to read.
        tokio::task::yield_now().await;
    });
    loop {
        hub.outbox.room().await;
        let (length, peer) = tokio::select! {
            biased;
            received = socket.recv_from(&mut buffer) => received?,
            () = &mut stopped => return Ok(()),
        };
        heard.notify_one();
        let datagram = &buffer[..length];
        receive(datagram.strip_suffix(b"\n").unwrap_or(datagram), peer, hub).await;
    }
}

/// Counts the datagrams that closing the socket would drop unseen.
fn discard_rest(socket: std::net::UdpSocket) -> u64 {
    let (began, mut count) = (Instant::now(), 0);
    while began.elapsed() < LAST_READS / 2 && socket.recv(&mut [0]).is_ok() {
        count += 1;
    }
    count
}

/// How many datagrams the kernel has dropped at `socket`. The count wraps around.
fn kernel_drops(socket: &UdpSocket) -> io::Result<u32> {
    const DROPS: usize = libc::SK_MEMINFO_DROPS as usize;
    let mut info = [0u32; DROPS + 1];
    let mut length = size_of_val(&info) as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `info`.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_MEMINFO,
            info.as_mut_ptr().cast(),
            &mut length,
        )
    };
    match status {
        0 => Ok(info[DROPS]),
        _ => Err(io::Error::last_os_error()),
    }
}
