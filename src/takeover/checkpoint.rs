//! Reads Flume's checkpoint: its queue, and its open transactions, as of one record.

use std::collections::BTreeMap;
use std::path::Path;

use md5::{Digest, Md5};
use wal::Context;

use super::logs::{Pointer, VERSION, read_at, read_if_there};
use super::protobuf::Message;

/// The file `checkpoint` is an array of big-endian slots, of which these come before a ring.
const HEADER_SLOTS: u64 = 1029;
const SLOT_BYTES: u64 = 8;

/// The events of each, by its id.
pub type Transactions = BTreeMap<u64, Vec<Pointer>>;

#[derive(Default)]
pub struct Checkpoint {
    /// It reflects the records up to this one.
    pub order: u64,
    pub queue: Vec<Pointer>,
    /// Events that are not yet in the queue.
    pub puts: Transactions,
    /// Events that are out of the queue, and not yet delivered.
    pub takes: Transactions,
}

impl Checkpoint {
    /// The checkpoint in `dir`, if there is one that is whole.
    pub fn read(dir: &Path) -> Result<Option<Checkpoint>, wal::Error> {
        let file = |name| read_if_there(&dir.join(name));
        let (meta, path) = (file("checkpoint.meta")?, dir.join("checkpoint"));
        let fields = Message::take(&mut &*meta).and_then(|meta| {
            let is_known = meta.number(1)? == u64::from(VERSION);
            is_known.then_some((meta.number(2)?, meta.number(3)?, meta.number(4)?))
        });
        let (Some((order, size, head)), Ok(metadata)) = (fields, path.metadata()) else {
            return Ok(None);
        };
        let read = |from: u64, count: u64| {
            let bytes = read_at(&path, from * SLOT_BYTES, (count * SLOT_BYTES) as usize);
            Ok::<_, wal::Error>(slots(&bytes.doing("read", &path)?))
        };
        let capacity = (metadata.len() / SLOT_BYTES).saturating_sub(HEADER_SLOTS);
        // The fifth slot is not zero while the checkpoint is being written.
        let is_whole = matches!(read(0, 5)?[..], [_, own, _, _, 0] if own == order);
        let open = transactions(&file("inflightputs")?).zip(transactions(&file("inflighttakes")?));
        let Some((puts, takes)) = open.filter(|_| is_whole && size <= capacity && head < capacity)
        else {
            return Ok(None);
        };
        let before_end = size.min(capacity - head);
        let ring = read(HEADER_SLOTS + head, before_end)?.into_iter();
        let ring = ring.chain(read(HEADER_SLOTS, size - before_end)?);
        Ok(Some(Checkpoint {
            order,
            queue: ring.map(Pointer::from).collect(),
            puts,
            takes,
        }))
    }
}

fn slots(bytes: &[u8]) -> Vec<u64> {
    let chunks = bytes.as_chunks().0.iter();
    chunks.map(|&slot| u64::from_be_bytes(slot)).collect()
}

/// After a digest, each has its id, the number of its events, and those in no order.
fn transactions(bytes: &[u8]) -> Option<Transactions> {
    let mut found = Transactions::new();
    if bytes.is_empty() {
        return Some(found);
    }
    let (digest, rest) = bytes.split_at_checked(16)?;
    let slots = (Md5::digest(rest)[..] == *digest).then(|| slots(rest))?;
    let mut rest = &slots[..];
    while let Some(&[id, count]) = rest.split_off(..2) {
        let events = rest.split_off(..usize::try_from(count).ok()?)?;
        let mut events = Vec::from_iter(events.iter().map(|&event| Pointer::from(event)));
        events.sort();
        found.extend((count > 0).then_some((id, events)));
    }
    Some(found)
}
