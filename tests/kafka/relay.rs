//! Stands between an agent and one listener of the broker, and spoils chosen requests.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use harness::{Port, wait_until};

/// Kafka's numbers for its requests.
pub const PRODUCE: i16 = 0;
pub const OFFSET_COMMIT: i16 = 8;
pub const ADD_PARTITIONS: i16 = 24;
pub const ADD_OFFSETS: i16 = 25;
pub const END_TRANSACTION: i16 = 26;
pub const MARKER: i16 = 28;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    /// The broker does it, and the client loses its connection in place of the answer.
    LostReply,
    /// The client loses its connection, and the request waits for [`Relay::release`].
    Delay,
    /// The client waits in vain.
    Swallow,
}

pub struct Relay {
    pub port: Port,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// For the next request of this kind, and whether the relay then goes down.
    armed: Option<(i16, Mishap, bool)>,
    is_down: bool,
    clients: Vec<TcpStream>,
    delayed: Option<(Vec<u8>, TcpStream)>,
}

impl Relay {
    pub fn new(port: Port, broker: SocketAddr) -> Relay {
        let (listener, state) = (
            TcpListener::bind(port.address()).unwrap(),
            Arc::<Mutex<State>>::default(),
        );
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let state = shared.clone();
                thread::spawn(move || {
                    let _ = serve(&client, broker, &state);
                    client.shutdown(Shutdown::Both)
                });
            }
        });
        Relay { port, state }
    }

    pub fn address(&self) -> String {
        self.port.address().to_string()
    }

    /// Spoils the next request of this kind, which `cause` must bring about. If it is `for_good`,
    /// nothing gets through afterwards until [`heal`](Self::heal).
    pub fn spoil(&self, kind: i16, mishap: Mishap, for_good: bool, cause: impl FnOnce()) {
        self.state.lock().unwrap().armed = Some((kind, mishap, for_good));
        cause();
        wait_until("the request comes", || {
            self.state.lock().unwrap().armed.is_none()
        });
    }

    pub fn heal(&self) {
        self.state.lock().unwrap().is_down = false;
    }

    /// Lets the delayed request through, and waits for the broker's answer.
    pub fn release(&self) {
        let (request, broker) = self.state.lock().unwrap().delayed.take().unwrap();
        exchange(&request, &broker).unwrap();
    }
}

/// A broker answers a connection's requests one at a time, so this does too.
fn serve(mut client: &TcpStream, broker: SocketAddr, shared: &Mutex<State>) -> io::Result<()> {
    let broker = TcpStream::connect(broker)?;
    [client, &broker]
        .iter()
        .try_for_each(|socket| socket.set_nodelay(true))?;
    let mut state = shared.lock().unwrap();
    state.clients.retain(|client| client.peer_addr().is_ok());
    state.clients.push(client.try_clone()?);
    drop(state);
    loop {
        let request = read_frame(client)?;
        let kind = i16::from_be_bytes([request[4], request[5]]);
        let mut state = shared.lock().unwrap();
        if state.is_down {
            return Ok(());
        }
        let Some((_, mishap, for_good)) = state.armed.take_if(|(wanted, ..)| *wanted == kind)
        else {
            drop(state);
            client.write_all(&exchange(&request, &broker)?)?;
            continue;
        };
        state.is_down = for_good;
        for other in state.clients.iter().filter(|_| for_good) {
            let _ = other.shutdown(Shutdown::Both);
        }
        match mishap {
            Mishap::LostReply => return exchange(&request, &broker).map(drop),
            Mishap::Delay => state.delayed = Some((request, broker)),
            Mishap::Swallow => {
                drop(state);
                io::copy(&mut client, &mut io::sink())?;
            }
        }
        return Ok(());
    }
}

fn exchange(request: &[u8], mut broker: &TcpStream) -> io::Result<Vec<u8>> {
    broker.write_all(request)?;
    read_frame(broker)
}

fn read_frame(mut from: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    frame.resize(4 + u32::from_be_bytes(length) as usize, 0);
    from.read_exact(&mut frame[4..])?;
    Ok(frame)
}
