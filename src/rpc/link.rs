//! One connection to a receiver, on a thread of its own, so that calls go out while earlier ones
//! are being answered. Every step has a deadline.

use std::cell::Cell;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use tokio::io::{AsyncBufRead, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};

use super::avro::{self, Greeted};
use super::{Answer, Control, Frame, Limits, Protocol, Reply, Status, Target};
use crate::channel::Signal;
use crate::event::Batch;
use crate::stream::{self, Stream, write};

/// A reply is a few bytes, or a protocol's text, or an error with its trace.
const MAX_REPLY_BYTES: usize = 1 << 20;

/// The serial of the last greeting that there can be.
const GREETINGS: u32 = 2;

const MISMATCH: &str = "check that both ends have the same type, `ssl`, `compression-type` and \
                        `protocol`, and that the receiver admits this host and its certificate";

/// Dropping it closes the connection.
pub struct Link {
    pub peer: Peer,
    protocol: Protocol,
    serial: u32,
    calls: tokio::sync::mpsc::UnboundedSender<Vec<u8>>,
    /// One for each call, in order. An error is the last.
    replies: mpsc::Receiver<io::Result<Reply>>,
    next: Option<io::Result<Reply>>,
    waiter: Arc<OnceLock<Signal>>,
    _alive: oneshot::Sender<()>,
}

/// Who answered.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: SocketAddr,
    /// Only a flume-wal tells its limits.
    pub limits: Option<Limits>,
    /// Whether the name still stands for the preferred address, which did not answer.
    pub is_stand_in: bool,
}

impl Link {
    /// Connects, to the `preferred` address first if the name still has it.
    pub fn open(target: &Arc<Target>, preferred: Option<SocketAddr>) -> io::Result<Link> {
        let (calls, queued) = tokio::sync::mpsc::unbounded_channel();
        let ((answer, replies), (tell, told)) = (mpsc::channel(), mpsc::channel());
        let (_alive, dropped) = oneshot::channel();
        let waiter = Arc::<OnceLock<Signal>>::default();
        let (to, woken) = (target.clone(), waiter.clone());
        let deliver = move |reply| {
            let _ = answer.send(reply);
            woken.get().map(Signal::wake);
        };
        let work = async move || match connect(&to, preferred).await {
            Err(error) => drop(tell.send(Err(error))),
            Ok((stream, peer)) => {
                let _ = tell.send(Ok(peer));
                tokio::select! {
                    Err(error) = converse(stream, &to, queued, &deliver) => deliver(Err(explain(error))),
                    _ = dropped => {}
                }
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        std::thread::Builder::new()
            .name("link".into())
            .spawn(move || {
                runtime.block_on(work());
                // A lookup of the name may still hang.
                runtime.shutdown_background();
            })?;
        Ok(Link {
            peer: told.recv().map_err(io::Error::other)??,
            protocol: target.protocol,
            serial: GREETINGS,
            calls,
            replies,
            next: None,
            waiter,
            _alive,
        })
    }

    pub fn send(&mut self, control: Option<Control>, batches: &[Batch]) {
        self.serial = self.serial.wrapping_add(1);
        // If the connection has ended, `reply` says why.
        let _ = self
            .calls
            .send(self.protocol.call(self.serial, control, batches));
    }

    /// Waits for the reply to the oldest call that has none.
    pub fn reply(&mut self) -> io::Result<Reply> {
        let next = self.next.take().or_else(|| self.replies.recv().ok());
        next.unwrap_or_else(|| Err(ErrorKind::NotConnected.into()))
    }

    /// Whether [`reply`](Self::reply) would not wait. With no call open, that means that the
    /// connection has ended.
    pub fn has_reply(&mut self) -> bool {
        self.next = self.next.take().or_else(|| self.replies.try_recv().ok());
        self.next.is_some()
    }

    /// Has each later reply wake `signal`.
    pub fn wake(&self, signal: &Signal) {
        self.waiter.get_or_init(|| signal.clone());
    }
}

async fn connect(
    target: &Target,
    preferred: Option<SocketAddr>,
) -> io::Result<(BufReader<Stream>, Peer)> {
    let end = Instant::now() + target.connect_timeout;
    let lookup = tokio::net::lookup_host((&*target.host, target.port));
    let mut addresses = Vec::from_iter(until(end, "looking up its name", lookup).await?);
    addresses.sort_by_key(|&address| (Some(address) != preferred, address.is_ipv6()));
    let mut first_error = None;
    for (tried, &address) in addresses.iter().enumerate() {
        let share =
            end.saturating_duration_since(Instant::now()) / (addresses.len() - tried) as u32;
        match connect_to(target, address, Instant::now() + share).await {
            Ok((stream, limits)) => {
                let is_stand_in = tried > 0 && Some(addresses[0]) == preferred;
                return Ok((
                    stream,
                    Peer {
                        address,
                        limits,
                        is_stand_in,
                    },
                ));
            }
            Err(error) => first_error.get_or_insert(error),
        };
    }
    Err(first_error.unwrap_or_else(|| io::Error::other("its name has no address")))
}

/// Flume 1.9 has deflate within TLS, and later versions have it the other way round.
async fn connect_to(
    target: &Target,
    address: SocketAddr,
    end: Instant,
) -> io::Result<(BufReader<Stream>, Option<Limits>)> {
    let deflated = |stream, is_here: bool| match target.deflate_level.filter(|_| is_here) {
        Some(level) => stream::deflated(stream, level),
        None => stream,
    };
    let is_order_right = Cell::new(false);
    let attempt = async |deflates_first: bool| {
        let socket = until(end, "connecting", TcpStream::connect(address)).await?;
        stream::tune(&socket);
        let mut stream = deflated(Box::new(socket), deflates_first);
        if let Some(tls) = &target.tls {
            stream = until(end, "the TLS handshake", tls.connect(&target.host, stream)).await?;
        }
        is_order_right.set(true);
        let mut stream = BufReader::new(deflated(stream, !deflates_first));
        let answer = until(end, "the greeting", greet(target.protocol, &mut stream)).await;
        Ok(match answer.map_err(explain)? {
            Some(Answer::Hello(limits)) => (stream, Some(limits)),
            _ => (stream, None),
        })
    };
    let order = target.deflates_first.load(Ordering::Relaxed);
    let has_other = target.tls.is_some() && target.deflate_level.is_some();
    let first: io::Result<_> = attempt(order).await;
    match first {
        // An end that refuses a certificate has understood the other.
        Err(error)
            if has_other
                && !is_order_right.get()
                && !matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::ConnectionRefused
                ) =>
        {
            target.deflates_first.store(!order, Ordering::Relaxed);
            attempt(!order).await
        }
        first => first,
    }
}

/// Makes a call that stores nothing, to learn who is there.
async fn greet(protocol: Protocol, stream: &mut BufReader<Stream>) -> io::Result<Option<Answer>> {
    if protocol != Protocol::Avro {
        write(stream, &protocol.call(GREETINGS, Some(Control::Hello), &[])).await?;
        return Ok(read_reply(protocol, stream, GREETINGS).await?.answer);
    }
    let mut server = None;
    for serial in 1..=GREETINGS {
        write(stream, &avro::greeting(serial, server)).await?;
        match avro::greeted(&read(protocol, stream).await?.bytes).ok_or(ErrorKind::InvalidData)? {
            Greeted::Ready(answer) => return Ok(answer),
            Greeted::Stranger(hash) => server = Some(hash),
        }
    }
    Err(ErrorKind::InvalidData.into())
}

/// Writes calls and reads replies until one of them fails.
async fn converse(
    stream: BufReader<Stream>,
    target: &Target,
    mut queued: tokio::sync::mpsc::UnboundedReceiver<Vec<u8>>,
    deliver: &impl Fn(io::Result<Reply>),
) -> io::Result<Infallible> {
    let (reader, mut writer) = tokio::io::split(stream);
    let (open, deadline) = (Cell::new(0u64), watch::Sender::new(None));
    let restart_clock =
        || deadline.send_replace((open.get() > 0).then(|| Instant::now() + target.request_timeout));
    let writing = async {
        while let Some(call) = queued.recv().await {
            if open.replace(open.get() + 1) == 0 {
                restart_clock();
            }
            // The reader finds out too, once it has had the replies that are still there.
            let _ = write(&mut writer, &call).await;
        }
        std::future::pending().await
    };
    let reading = async {
        let (mut reader, mut serial) = (BufReader::new(reader), GREETINGS);
        loop {
            serial = serial.wrapping_add(1);
            let reply = read_reply(target.protocol, &mut reader, serial).await?;
            // A source that stops refuses the next call, whether or not that has been made.
            let is_farewell = open.get() == 0 && reply.status != Status::Ok;
            open.set(
                (open.get() + u64::from(is_farewell))
                    .checked_sub(1)
                    .ok_or(ErrorKind::InvalidData)?,
            );
            restart_clock();
            deliver(Ok(reply));
        }
    };
    tokio::select! {
        ended = writing => ended,
        ended = reading => ended,
        () = overdue(deadline.subscribe()) => Err(late("a reply", target.request_timeout)),
    }
}

async fn overdue(mut deadline: watch::Receiver<Option<Instant>>) {
    loop {
        let current = *deadline.borrow_and_update();
        match current {
            Some(end) if timeout_at(end, deadline.changed()).await.is_err() => return,
            Some(_) => {}
            None => drop(deadline.changed().await),
        }
    }
}

async fn read(protocol: Protocol, stream: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Frame> {
    let frame = Frame::read(protocol, stream, MAX_REPLY_BYTES, async |_| {}).await?;
    Ok(frame.ok_or(ErrorKind::UnexpectedEof)?)
}

async fn read_reply(
    protocol: Protocol,
    stream: &mut (impl AsyncBufRead + Unpin),
    serial: u32,
) -> io::Result<Reply> {
    let reply = protocol.reply(&read(protocol, stream).await?);
    Ok(reply
        .filter(|(of, _)| *of == serial)
        .ok_or(ErrorKind::InvalidData)?
        .1)
}

async fn until<T>(
    end: Instant,
    step: &str,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let allowed = end.saturating_duration_since(Instant::now());
    timeout_at(end, work)
        .await
        .map_err(|_| late(step, allowed))?
}

fn late(step: &str, allowed: Duration) -> io::Error {
    let text = format!("{step} timed out after {:.0} s", allowed.as_secs_f64());
    io::Error::new(ErrorKind::TimedOut, text)
}

fn explain(error: io::Error) -> io::Error {
    let text = match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            format!("it closed the connection. If that keeps happening, {MISMATCH}")
        }
        ErrorKind::InvalidData => format!("its reply cannot be read ({error}); {MISMATCH}"),
        _ => return error,
    };
    io::Error::new(error.kind(), text)
}
