//! A TCP relay on loopback that delays, loses replies and cuts connections.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::Port;

/// Relays between its own port and a server.
pub struct Proxy {
    pub port: Port,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    sockets: Mutex<Vec<TcpStream>>,
    replies_to_lose: AtomicU64,
    replies_lost: AtomicU64,
    connections: AtomicU64,

    ended: AtomicBool,
}

impl Proxy {
    pub fn to(server: SocketAddr) -> Proxy {
        Proxy::with_round_trip(server, Duration::ZERO)
    }

    pub fn with_round_trip(server: SocketAddr, round_trip: Duration) -> Proxy {
        let port = Port::free();
        let listener = TcpListener::bind(port.address()).expect("cannot listen");
        let shared = Arc::<Shared>::default();
        let state = shared.clone();
        thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !state.ended.load(SeqCst)) {
                state.connections.fetch_add(1, SeqCst);
                // The client sees its connection closed, as it would if the server were down.
                let _ = join(client, server, round_trip / 2, &state);
            }
        });
        Proxy { port, shared }
    }

    /// From now until [`heal`](Self::heal), a reply does not arrive, and ends its connection.
    pub fn lose_replies(&self) {
        self.shared.replies_to_lose.store(u64::MAX, SeqCst);
    }

    /// As [`lose_replies`](Self::lose_replies), for only the next.
    pub fn lose_one_reply(&self) {
        self.shared.replies_to_lose.store(1, SeqCst);
    }

    /// How many clients have connected.
    pub fn connections(&self) -> u64 {
        self.shared.connections.load(SeqCst)
    }

    /// How many connections have ended that way.
    pub fn replies_lost(&self) -> u64 {
        self.shared.replies_lost.load(SeqCst)
    }

    pub fn heal(&self) {
        self.shared.replies_to_lose.store(0, SeqCst);
    }

    /// Ends the connections that are open.
    pub fn cut(&self) {
        for socket in self.shared.sockets.lock().unwrap().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.ended.store(true, SeqCst);
        self.cut();
        // Wakes the listener.
        let _ = self.port.connect();
    }
}

fn join(
    client: TcpStream,
    server: SocketAddr,
    delay: Duration,
    shared: &Arc<Shared>,
) -> std::io::Result<()> {
    let server = TcpStream::connect(server)?;
    for (from, to, are_replies) in [(&client, &server, false), (&server, &client, true)] {
        to.set_nodelay(true)?;
        let mut sockets = shared.sockets.lock().unwrap();
        sockets.retain(|socket| socket.peer_addr().is_ok());
        sockets.push(from.try_clone()?);
        relay(from.try_clone()?, to.try_clone()?, delay, {
            let shared = shared.clone();
            move || {
                let spend = |left: u64| left.checked_sub(1).filter(|_| are_replies);
                let lost = shared
                    .replies_to_lose
                    .fetch_update(SeqCst, SeqCst, spend)
                    .is_ok();
                shared.replies_lost.fetch_add(lost.into(), SeqCst);
                lost
            }
        });
    }
    Ok(())
}

/// One thread reads and one writes, so that a delay does not limit the rate.
fn relay(
    mut from: TcpStream,
    mut to: TcpStream,
    delay: Duration,
    is_lost: impl Fn() -> bool + Send + 'static,
) {
    let (queue, queued) = mpsc::sync_channel::<(Instant, Vec<u8>)>(1024);
    thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            let piece = (Instant::now() + delay, buffer[..len].to_vec());
            if is_lost() || queue.send(piece).is_err() {
                break;
            }
        }
    });
    thread::spawn(move || {
        for (due, piece) in queued {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&piece).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
