//! Tells Flume which events we have taken, without changing any file of its own.
//!
//! A receipt is one more log in Flume's format, in which a sink takes those events. So Flume does
//! not deliver them if it is started again, and no later takeover finds them, by whichever agent.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;

use wal::Context;

use super::logs::{COMMIT, FILLER, Found, Log, Logs, Pointer, RECORD, ROLLBACK, TAKE, VERSION};
use super::protobuf::{self, Field};
use super::replay::Backlog;
use crate::channel::Failure;
use crate::foreign_file::Draft;

/// Flume numbers its transactions from the clock, so it uses neither of these. A log that begins
/// with the first is a receipt after which nothing is left.
const ALL_TAKEN: u64 = 1;
const TAKING: u64 = 2;

/// Flume holds a transaction in its heap while it replays it.
const TRANSACTION_EVENTS: usize = 1000;

/// Keeps a log under the 2 GiB that Flume can address.
const LOG_EVENTS: usize = 16 << 20;

struct Writer<'a> {
    out: &'a mut dyn Write,
    order: &'a mut u64,
    payload: Vec<u8>,
}

/// Whether all was taken, and Flume, which begins a log at each start, has not run since.
pub fn is_last(logs: &mut Logs) -> Result<bool, Failure> {
    let Some(&newest) = logs.by_id.keys().next_back() else {
        return Ok(true);
    };
    let first = logs.read(Pointer::start_of(newest))?;
    // A Flume that we could not see may have gone on writing to a log of its own.
    let modified = |log: &Log| log.path.metadata().and_then(|it| it.modified()).ok();
    let latest = logs.by_id.values().map(modified).max();
    Ok(
        matches!(first, Found::Record(it) if it.transaction == ALL_TAKEN)
            && latest == Some(modified(&logs.by_id[&newest])),
    )
}

/// Writes the receipts for one backlog.
pub struct Receipts<'a> {
    backlog: &'a Backlog,
    /// The newest log of Flume's, beside which they go.
    model: PathBuf,
    next_id: u32,
    order: u64,
    /// How many events they have so far.
    pub covered: usize,
}

impl<'a> Receipts<'a> {
    pub fn new(logs: &Logs, backlog: &'a Backlog) -> Self {
        let (&newest, model) = logs.by_id.last_key_value().expect("a backlog has a log");
        Receipts {
            backlog,
            model: model.path.clone(),
            next_id: newest + 1,
            order: backlog.last_order,
            covered: 0,
        }
    }

    /// Has them cover the first `taken` events. Once that is all, it must not be called again.
    pub fn cover(&mut self, taken: usize) -> Result<(), wal::Error> {
        if self.backlog.events.is_empty() {
            return self.write(0);
        }
        while self.covered < taken {
            self.write(taken.min(self.covered + LOG_EVENTS))?;
        }
        Ok(())
    }

    fn write(&mut self, end: usize) -> Result<(), wal::Error> {
        let (id, (taken, left)) = (self.next_id, self.backlog.events.split_at(end));
        let path = self.model.with_file_name(format!("log-{id}"));
        let mut meta = Vec::new();
        let (version, start) = (Field::Fixed32(VERSION), Field::Fixed64(0));
        protobuf::put(&[version, Field::Fixed32(id), start, start], &mut meta);
        // Flume fails on a log with no `.meta`, and passes over a `.meta` with no log.
        let meta_path = path.with_extension("meta");
        Draft::write(&meta_path, &self.model, |out| out.write_all(&meta))
            .and_then(|draft| draft.publish_durably())
            .doing("write", &meta_path)?;
        let fill = |out: &mut dyn Write| {
            let mut writer = Writer {
                out,
                order: &mut self.order,
                payload: Vec::new(),
            };
            if left.is_empty() {
                writer.record(ROLLBACK, ALL_TAKEN, &[])?;
            }
            writer.close_open_takes(self.backlog, left)?;
            writer.take(&taken[self.covered..])?;
            out.write_all(&[FILLER])
        };
        Draft::write(&path, &self.model, fill)
            .and_then(|draft| draft.publish_durably())
            .doing("write", &path)?;
        (self.next_id, self.covered) = (id + 1, end);
        Ok(())
    }
}

impl Writer<'_> {
    /// Commits those that hold none of the events that are `left`.
    fn close_open_takes(&mut self, backlog: &Backlog, left: &[Pointer]) -> io::Result<()> {
        let count = backlog.open_takes.values().map(Vec::len).sum();
        // They come first in the queue.
        let left: HashSet<_> = left.iter().take(count).collect();
        for (&id, events) in &backlog.open_takes {
            if !events.iter().any(|event| left.contains(event)) {
                // This drops its takes since the checkpoint, which may be of other events.
                self.record(ROLLBACK, id, &[])?;
                self.record(COMMIT, id, &[Field::Fixed32(TAKE)])?;
            }
        }
        Ok(())
    }

    fn take(&mut self, events: &[Pointer]) -> io::Result<()> {
        for events in events.chunks(TRANSACTION_EVENTS) {
            for at in events {
                self.record(TAKE, TAKING, &[at.log, at.offset].map(Field::Fixed32))?;
            }
            self.record(COMMIT, TAKING, &[Field::Fixed32(TAKE)])?;
        }
        Ok(())
    }

    fn record(&mut self, kind: u32, transaction: u64, fields: &[Field]) -> io::Result<()> {
        *self.order = self.order.saturating_add(1);
        let header = [
            Field::Fixed32(kind),
            Field::Fixed64(transaction),
            Field::Fixed64(*self.order),
        ];
        self.payload.clear();
        for message in [&header[..], fields, &[]] {
            protobuf::put(message, &mut self.payload);
        }
        let len = (self.payload.len() as u32).to_be_bytes();
        [&[RECORD], &len[..], &self.payload]
            .into_iter()
            .try_for_each(|part| self.out.write_all(part))
    }
}
