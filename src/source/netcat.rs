//! The `netcat` source: a line is an event, and `OK` says that it is synced.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::num::NonZeroUsize;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

use super::lines::Charset;
use super::net::{self, Client, Endpoint, Framer, Framing, Limits, Messages, Mishap, Part, Ticket};
use super::{Guarantee, Intake, Source, SourceError};
use crate::config::{Component, Property};
use crate::declarations;
use crate::event::MAX_EVENT_BYTES;

const MAX_LINE_LENGTH: Property<NonZeroUsize> = Property::new(
    "max-line-length",
    "The most characters of a line with its LF. A longer one gets `FAILED` and is left out. \
     By default, and at most, a line has 16 MiB.",
);
const ACK: Property<bool> = Property::new(
    "ack-every-event",
    "Whether each line is answered with `OK`.",
)
.default("true");
const ENCODING: Property<Charset> = Property::new(
    "encoding",
    "The character set that clients send. Bodies are UTF-8.",
)
.default("UTF-8");

pub const NETCAT: Component<Box<dyn Source>> = Component {
    name: "netcat",
    class: "org.apache.flume.source.NetcatSource",
    doc: "Takes lines over TCP, and answers each with `OK` once it is synced.",
    properties: declarations![
        [
            net::BIND.declaration,
            net::PORT.declaration,
            MAX_LINE_LENGTH.declaration,
            ACK.declaration,
            ENCODING.declaration,
        ],
        net::TCP,
    ],
    build: |settings| {
        let max_chars = settings.optional(&MAX_LINE_LENGTH);
        Ok(Box::new(Netcat {
            limits: Limits::read(settings),
            protocol: Protocol {
                max_chars: max_chars
                    .map_or(usize::MAX, usize::from)
                    .min(MAX_EVENT_BYTES + 1),
                acks: settings.get(&ACK),
                charset: settings.get(&ENCODING),
            },
            endpoint: Endpoint::read(settings, &net::BIND)?,
        }))
    },
};

const TOO_LONG: Mishap = Mishap {
    what: "lines refused",
    why: "They were over `max-line-length` or 16 MiB, and got `FAILED`",
};
const BROKEN: Mishap = Mishap {
    what: "unfinished lines left out",
    why: "Their connections broke or were closed; they got no `OK`",
};

/// With this many runs of replies unsent, a client is not read.
const MAX_RUNS: usize = 256;
/// With this many, later `OK`s join the last run. So a client need never read them.
const JOIN_RUNS: usize = 32;
/// The most that one write of replies holds.
const WRITE_BYTES: usize = 8 << 10;

struct Netcat {
    endpoint: Endpoint,
    limits: Limits,
    protocol: Protocol,
}

#[derive(Clone, Copy)]
struct Protocol {
    max_chars: usize,
    acks: bool,
    charset: Charset,
}

/// The replies that a client is owed, in the order of its lines.
#[derive(Default)]
struct Replies {
    runs: RefCell<VecDeque<Run>>,
    is_complete: Cell<bool>,
    changed: Notify,
}

/// Some `FAILED`s and then some `OK`s, to be sent once the ticket is committed.
#[derive(Default)]
struct Run {
    failed: usize,
    ok: usize,
    ticket: Ticket,
}

impl Source for Netcat {
    fn guarantee(&self) -> Guarantee {
        Guarantee::Weaker(match self.protocol.acks {
            true => "a line that is sent again because its `OK` was lost is stored twice",
            false => "without `OK` a client cannot tell which lines were stored before a crash",
        })
    }

    fn endpoint(&self) -> Option<&Endpoint> {
        Some(&self.endpoint)
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        let protocol = self.protocol;
        net::serve_tcp(intake, &self.endpoint, self.limits, move |client| {
            protocol.talk(client)
        })
    }
}

impl Protocol {
    async fn talk(self, client: Client) {
        let seat = client.seat.clone();
        let (hub, replies) = (seat.hub(), Replies::default());
        let (reader, writer) = tokio::io::split(client);
        let framer = Framer::new(Framing::Lines, self.max_chars * char::MAX_LEN_UTF8);
        let mut lines = Messages::new(reader, &seat, framer, self.charset);
        let read = async {
            while !replies.is_complete.get() {
                // Each read has a run, so the stream is closed only once all of it is synced.
                let mut runs = vec![Run::default()];
                let goes_on = lines.read(|filling, line, part| match part {
                    Part::Whole if self.allows(line) => {
                        filling.push(line, 0);
                        Run::add(&mut runs, 0, usize::from(self.acks));
                    }
                    Part::Whole | Part::First => {
                        hub.mishaps.count(TOO_LONG, 1);
                        Run::add(&mut runs, 1, 0);
                    }
                    Part::Later => {}
                    Part::Broken => hub.mishaps.count(BROKEN, 1),
                });
                let goes_on = goes_on.await;
                replies.owe(runs, hub.outbox.ticket(), goes_on).await;
            }
        };
        tokio::join!(read, self.answer(writer, &replies));
    }

    fn allows(self, line: &[u8]) -> bool {
        line.len() < self.max_chars
            || String::from_utf8_lossy(line).chars().count() < self.max_chars
    }

    async fn answer(self, mut writer: impl AsyncWrite + Unpin, replies: &Replies) {
        // A client that takes no more replies may still have lines under way.
        let mut listens = true;
        while let Some(run) = replies.next().await {
            run.ticket.is_stored().await;
            listens = listens && self.send(&mut writer, &run).await.is_ok();
        }
    }

    async fn send(self, writer: &mut (impl AsyncWrite + Unpin), run: &Run) -> io::Result<()> {
        if run.failed > 0 {
            let failed = format!(
                "FAILED: Event exceeds the maximum length ({} chars, including newline)\n",
                self.max_chars
            );
            repeat(writer, &failed, run.failed).await?;
        }
        repeat(writer, "OK\n", run.ok).await?;
        writer.flush().await
    }
}

async fn repeat(
    writer: &mut (impl AsyncWrite + Unpin),
    reply: &str,
    mut times: usize,
) -> io::Result<()> {
    let most = reply.repeat(times.min(WRITE_BYTES / reply.len()));
    while times > 0 {
        let now = times.min(most.len() / reply.len());
        writer
            .write_all(&most.as_bytes()[..now * reply.len()])
            .await?;
        times -= now;
    }
    Ok(())
}

impl Run {
    /// Adds replies after those in `runs`.
    fn add(runs: &mut Vec<Run>, failed: usize, ok: usize) {
        match runs.last_mut().filter(|last| failed == 0 || last.ok == 0) {
            Some(last) => (last.failed, last.ok) = (last.failed + failed, last.ok + ok),
            None => runs.push(Run {
                failed,
                ok,
                ..Run::default()
            }),
        }
    }
}

impl Replies {
    /// Adds the replies to one read, and waits until the client may be read again.
    async fn owe(&self, new: Vec<Run>, ticket: Ticket, goes_on: bool) {
        for run in new {
            let ticket = ticket.clone();
            let mut runs = self.runs.borrow_mut();
            let joins = run.failed == 0 && runs.len() >= JOIN_RUNS;
            match runs.back_mut().filter(|_| joins) {
                Some(last) => (last.ok, last.ticket) = (last.ok + run.ok, ticket),
                None => runs.push_back(Run { ticket, ..run }),
            }
        }
        self.is_complete.set(!goes_on);
        self.changed.notify_waiters();
        while self.runs.borrow().len() >= MAX_RUNS {
            self.changed.notified().await;
        }
    }

    async fn next(&self) -> Option<Run> {
        while self.runs.borrow().is_empty() && !self.is_complete.get() {
            self.changed.notified().await;
        }
        if self.runs.borrow().len() >= MAX_RUNS {
            self.changed.notify_waiters();
        }
        self.runs.borrow_mut().pop_front()
    }
}
