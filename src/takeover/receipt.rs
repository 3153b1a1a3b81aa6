//! Tells Flume which events we have taken, without changing any file of its own.
//!
//! A receipt is one more log in Flume's format, in which a sink takes those events. So Flume does
//! not deliver them if it is started again, and no later takeover finds them, by whichever agent.

use std::collections::HashSet;
use std::io::{self, Write};

use wal::Context;

use super::logs::{COMMIT, FILLER, Found, Logs, Pointer, RECORD, ROLLBACK, TAKE, VERSION};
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
    Ok(matches!(first, Found::Record(it) if it.transaction == ALL_TAKEN))
}

/// Writes the receipt for the first `taken` events of `backlog`.
pub fn write(logs: &Logs, backlog: &Backlog, taken: usize) -> Result<(), wal::Error> {
    let (&newest, model) = logs.by_id.last_key_value().expect("a backlog has a log");
    let (taken, left) = backlog.events.split_at(taken);
    let mut parts = Vec::from_iter(taken.chunks(LOG_EVENTS));
    parts.extend((parts.is_empty() && left.is_empty()).then_some(taken));
    let (last_id, mut order) = (newest + parts.len() as u32, backlog.last_order);
    for (id, events) in (newest + 1..).zip(parts) {
        let path = model.path.with_file_name(format!("log-{id}"));
        let mut meta = Vec::new();
        let (version, start) = (Field::Fixed32(VERSION), Field::Fixed64(0));
        protobuf::put(&[version, Field::Fixed32(id), start, start], &mut meta);
        // Flume fails on a log with no `.meta`, and passes over a `.meta` with no log.
        let meta_path = path.with_extension("meta");
        Draft::write(&meta_path, &model.path, |out| out.write_all(&meta))
            .and_then(|draft| draft.publish_durably())
            .doing("write", &meta_path)?;
        let fill = |out: &mut dyn Write| {
            let mut writer = Writer {
                out,
                order: &mut order,
                payload: Vec::new(),
            };
            if id == last_id && left.is_empty() {
                writer.record(ROLLBACK, ALL_TAKEN, &[])?;
            }
            writer.close_open_takes(backlog, left)?;
            writer.take(events)?;
            out.write_all(&[FILLER])
        };
        Draft::write(&path, &model.path, fill)
            .and_then(|draft| draft.publish_durably())
            .doing("write", &path)?;
    }
    Ok(())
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
