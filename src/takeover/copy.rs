//! Copies Flume's events into a log. Each commit names the last of them, so a crash repeats none.

use wal::{Change, Entry, LogView, Round, Store, Update, codec};

use super::logs::{Action, Found, Logs, Pointer};
use super::protobuf::Message;
use crate::channel::{Failure, payload};
use crate::event::{MAX_EVENT_BYTES, Pile, now_ms};

const OWNER: &str = "takeover";
const LAST: &str = "last";

const COMMIT_BYTES: usize = 8 << 20;

/// The pointer and the order of a put. The order tells it from one in logs that were begun anew.
type Identity = (u32, u32, u64);

/// Events on their way into one commit.
#[derive(Default)]
struct Load {
    pile: Pile,
    /// The places in `pile` of those that are damaged, and why.
    damaged: Vec<(u64, String)>,
}

/// How many of `events`, from the first, the log has had.
pub fn already(view: &LogView, logs: &mut Logs, events: &[Pointer]) -> Result<usize, Failure> {
    let last: Option<Identity> = view.state().value(OWNER, LAST).and_then(codec::decode);
    let is_last = |at: &Pointer| last.is_some_and(|it| (at.log, at.offset) == (it.0, it.1));
    Ok(match events.iter().position(is_last) {
        Some(index) if Some(identity(logs, events[index])?) == last => index + 1,
        _ => 0,
    })
}

/// Commits some of `events`, from the first, to the log with the index `log`, and gives how many.
pub fn some(
    logs: &mut Logs,
    events: &[Pointer],
    store: &mut Store,
    log: usize,
) -> Result<usize, Failure> {
    let (mut load, mut count) = (Load::default(), 0);
    load.pile.set_time(now_ms());
    while count < events.len() && load.pile.memory() < COMMIT_BYTES {
        load.add(logs, events[count])?;
        count += 1;
    }
    let last = codec::encode(&identity(logs, events[count - 1])?);
    let first = store.views[log].state().next;
    let dead = load.damaged.into_iter().map(|(at, reason)| Change::Reject {
        events: (first + at..first + at + 1).into(),
        reason: reason.into(),
    });
    let progress = Change::Update(Update {
        owner: OWNER.into(),
        values: vec![(LAST.into(), Some(last))],
    });
    let entry = Entry {
        appends: load.pile.finish().iter().map(payload).collect(),
        changes: dead.chain([progress]).collect(),
        // Flume has acknowledged them, so no limit of the channel may turn them away.
        overdraws: true,
        ..Entry::default()
    };
    store.commit(Round::from([(log, entry)]))?;
    Ok(count)
}

fn identity(logs: &mut Logs, at: Pointer) -> Result<Identity, Failure> {
    let order = match logs.read(at)? {
        Found::Record(record) => record.order,
        _ => 0,
    };
    Ok((at.log, at.offset, order))
}

impl Load {
    fn add(&mut self, logs: &mut Logs, at: Pointer) -> Result<(), Failure> {
        let found = match logs.read(at)? {
            Found::Blanked(_) => return Ok(()),
            Found::Record(record) => Some(record.action),
            Found::End | Found::Unreadable => None,
        };
        let is_intact = match found {
            Some(Action::Put(_, len)) if len > 3 * MAX_EVENT_BYTES => None,
            Some(Action::Put(from, len)) => {
                self.add_put(Message(logs.bytes(at.log, from.offset as usize, len)?))
            }
            _ => self.add_put(Message(&[])),
        };
        let is_intact = is_intact.ok_or_else(|| {
            format!(
                "the event at {} is over {MAX_EVENT_BYTES} bytes, which no channel here holds; \
                 have Flume deliver it",
                logs.place(at)
            )
        })?;
        if !is_intact {
            let reason = format!("it was damaged in Flume's log, at {}", logs.place(at));
            self.damaged.push((self.pile.len() as u64 - 1, reason));
        }
        Ok(())
    }

    /// Adds what can be read of an event, and says whether that is all. `None` if it is too large.
    fn add_put(&mut self, put: Message) -> Option<bool> {
        let event = Message(put.bytes(1).unwrap_or_default());
        let headers = Vec::from_iter(event.all(1).map(|pair| {
            let text = |field| String::from_utf8_lossy(Message(pair).bytes(field).unwrap_or(b""));
            (text(1), text(2))
        }));
        let body = event.bytes(2);
        self.pile.add(body.unwrap_or_default(), &headers)?;
        let matches =
            |body| (put.number(2)).is_none_or(|sum| sum == u64::from(crc32fast::hash(body)));
        Some(body.is_some_and(matches))
    }
}
