//! Serves one connection: reads calls while earlier ones are being synced, and replies in order.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncBufRead, AsyncWrite, BufReader};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::sessions::{Session, Sessions};
use crate::event::Pile;
use crate::rpc::{
    Answer, Call, Control, Encoded, Frame, KnownClients, Limits, Listener, Protocol, Replier,
    Reply, Status,
};
use crate::source::net::{Client, Hub, Mishap, Seat, Ticket};
use crate::stream::write;

/// How long a call waits for its turn, and then for room in the channel. Flume's channels wait as
/// long by default, which is far less than its senders do.
pub const PATIENCE: Duration = Duration::from_secs(3);

/// A session's batch can wait longer for its turn, since its sender finds out what became of it.
const SESSION_PATIENCE: Duration = Duration::from_secs(10);

/// With this many replies owed, a client is not read.
const MAX_OWED: usize = 256;

/// Decoded events may take this many times the longest call, and a little more.
const MEMORY_FACTOR: usize = 2;
const SPARE_MEMORY: usize = 8 << 20;

const UNREADABLE: Mishap = Mishap {
    what: "connections closed for what they sent",
    why: "It was over `maxRequestBytes`, or the ends differ in type, `ssl`, `compression-type` or `protocol`",
};
const REFUSED: Mishap = Mishap {
    what: "calls refused",
    why: "Each reply told its client why",
};

/// What the connections of one run share.
pub struct Server {
    protocol: Protocol,
    limits: Limits,
    sessions: RefCell<Sessions>,
    clients: KnownClients,
}

/// The reply that is due once the ticket is stored. If it is recalled, that is FAILED.
type Owed = (Ticket, Reply, Replier);

struct Connection<'a> {
    server: &'a Server,
    hub: &'a Hub,
    session: Option<Rc<Session>>,
    last_serial: u32,
}

impl Server {
    pub fn new(protocol: Protocol, limits: Limits, sessions: Sessions) -> Server {
        Server {
            protocol,
            limits,
            sessions: RefCell::new(sessions),
            clients: KnownClients::default(),
        }
    }

    pub async fn talk(self: Rc<Self>, client: Client) {
        let seat = client.seat.clone();
        let (reader, mut writer) = tokio::io::split(client);
        let mut reader = BufReader::new(reader);
        let (owe, owed) = mpsc::channel(MAX_OWED);
        let mut connection = Connection {
            server: &self,
            hub: seat.hub(),
            session: None,
            last_serial: 0,
        };
        let reading = async {
            let ended = connection.read_calls(&mut reader, &seat, owe).await;
            // A stream that cannot be inflated fails as `Other`.
            if ended.is_err_and(|it| matches!(it.kind(), ErrorKind::InvalidData | ErrorKind::Other))
            {
                seat.hub().mishaps.count(UNREADABLE, 1);
            }
            seat.hold(0).await;
        };
        // A client that takes no replies ends the reading too, as `owed` is then dropped.
        let ((), replied) = tokio::join!(reading, write_replies(&mut writer, owed));

        // Calls that are on their way would be in doubt until this source is back. Refusing the
        // first of them tells the sender that none is stored.
        if let (Some(session), Ok(())) = (connection.session, replied) {
            session.end();
            let replier = self
                .protocol
                .replier(connection.last_serial.wrapping_add(1));
            let _ = write(&mut writer, &replier(&closing().into())).await;
            seat.linger(tokio::io::copy_buf(&mut reader, &mut tokio::io::sink()))
                .await;
        }
    }
}

impl Connection<'_> {
    async fn read_calls(
        &mut self,
        reader: &mut (impl AsyncBufRead + Unpin),
        seat: &Seat,
        owe: mpsc::Sender<Owed>,
    ) -> io::Result<()> {
        let Server {
            protocol,
            limits,
            clients,
            ..
        } = self.server;
        let mut listener = Listener::new(*protocol, clients.clone());
        while let Ok(place) = owe.reserve().await {
            let mut waited = Duration::ZERO;
            let hold = async |bytes| {
                let since = Instant::now();
                seat.hold(bytes).await;
                waited += since.elapsed();
            };
            let Some(frame) = Frame::read(*protocol, reader, limits.bytes as usize, hold).await?
            else {
                break;
            };
            let Call {
                control,
                events,
                serial,
                replier,
            } = listener.call(&frame).ok_or(ErrorKind::InvalidData)?;
            self.last_serial = serial;
            let taken = self.take(control, events, waited).await;
            let (ticket, answer) = taken.clone().unwrap_or_default();
            let status = taken.err().unwrap_or(Status::Ok);
            place.send((ticket, Reply { status, answer }, replier));
            drop(frame);
            seat.hold(0).await;
        }
        Ok(())
    }

    /// Does what a call asks, which has already been kept waiting for `waited`.
    async fn take(
        &mut self,
        control: Option<Result<Control, String>>,
        events: Option<Encoded<'_>>,
        waited: Duration,
    ) -> Result<(Ticket, Option<Answer>), Status> {
        let (outbox, sessions) = (&self.hub.outbox, &self.server.sessions);
        let tell = |answer| Ok((Ticket::default(), Some(answer)));
        match (control.transpose().map_err(Status::Error)?, events) {
            (Some(Control::Hello), _) => tell(Answer::Hello(self.server.limits)),
            (_, None) => Ok((Ticket::default(), None)),
            (Some(Control::Close(id)), _) => {
                let session = sessions.borrow().get(id);
                match session {
                    Some(session) => tell(Answer::Closed(Some(session.close().await))),
                    None => tell(Answer::Closed(None)),
                }
            }
            (Some(Control::Open { session, forget }), _) if self.session.is_none() => {
                let opened = sessions.borrow_mut().open(session, forget, outbox);
                self.session = Some(opened.ok_or_else(out_of_turn)?);
                Ok((outbox.ticket(), None))
            }
            (Some(Control::Open { .. }), _) => Err(out_of_turn()),
            (Some(Control::Batch(number)), Some(events)) => {
                let session = self.session.as_ref().ok_or_else(out_of_turn)?;
                let taken = self.take_batch(session, number, events).await;
                Ok((taken.inspect_err(|_| session.end())?, None))
            }
            (None, Some(events)) => {
                let patience = PATIENCE.checked_sub(waited).ok_or(Status::Failed)?;
                let events = self.admit(events, patience).await?;
                if events.is_empty() {
                    return Ok((Ticket::default(), None));
                }
                outbox.fill().append(events, Vec::new());
                Ok((outbox.ticket(), None))
            }
        }
    }

    async fn take_batch(
        &self,
        session: &Session,
        number: u64,
        events: Encoded<'_>,
    ) -> Result<Ticket, Status> {
        let is_expected = || session.expects(number).then_some(()).ok_or(Status::Failed);
        is_expected()?;
        let events = self.admit(events, SESSION_PATIENCE).await?;
        // Meanwhile it may have been closed, or the batch before it recalled.
        is_expected()?;
        Ok(session.append(number, events, &self.hub.outbox))
    }

    /// The events, once the outbox has room, which lasts until the caller's next `await`.
    async fn admit(&self, events: Encoded<'_>, patience: Duration) -> Result<Pile, Status> {
        tokio::select! {
            biased;
            () = self.hub.signal.stopped() => return Err(closing()),
            room = timeout(patience, self.hub.outbox.room()) => room.map_err(|_| Status::Failed)?,
        }
        let max_memory = MEMORY_FACTOR * self.server.limits.bytes as usize + SPARE_MEMORY;
        let events = events.decode(max_memory).map_err(Status::Error);
        events.inspect_err(|_| self.hub.mishaps.count(REFUSED, 1))
    }
}

fn closing() -> Status {
    Status::Error("the source is stopping, or is closing this connection".into())
}

fn out_of_turn() -> Status {
    Status::Error("a connection opens one new session, and then sends its batches".into())
}

async fn write_replies(
    mut writer: impl AsyncWrite + Unpin,
    mut owed: mpsc::Receiver<Owed>,
) -> io::Result<()> {
    while let Some((ticket, reply, replier)) = owed.recv().await {
        let reply = if ticket.is_stored().await {
            reply
        } else {
            Status::Failed.into()
        };
        write(&mut writer, &replier(&reply)).await?;
    }
    Ok(())
}
