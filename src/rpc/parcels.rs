//! Cuts events into calls of a size that the receiver takes.

use wal::{Ranges, Sequence};

use super::Limits;
use crate::event::{Batch, Event, MAX_EVENT_BYTES, Pile};

/// The most that any encoding adds to a call, to an event and to a header.
const CALL_BYTES: usize = 128;
const EVENT_BYTES: usize = 17;
const HEADER_BYTES: usize = 8;

/// The events of one call.
#[derive(Default)]
pub struct Parcel {
    /// Their numbers in their channel.
    pub numbers: Ranges,
    pub(super) batches: Vec<Batch>,
    /// No fewer than they take when encoded.
    pub(super) bytes: usize,
    /// Whether it is one event that is beyond what a flume-wal takes from a peer.
    pub(super) is_outsize: bool,
}

impl Parcel {
    /// Whether it is one event that a receiver with these `limits` can never take.
    pub(super) fn is_over(&self, limits: Limits) -> bool {
        (CALL_BYTES + self.bytes) as u64 > limits.bytes
    }
}

/// Parcels within `limits`, in order. An event that is over them stands alone.
pub fn pack<'a>(
    batches: impl Iterator<Item = (Sequence, &'a Batch)>,
    limits: Limits,
) -> Vec<Parcel> {
    let mut parcels = Vec::new();
    let batches = batches.filter(|(_, batch)| !batch.is_empty());
    batches.for_each(|(first, batch)| add(&mut parcels, first, batch.clone(), limits));
    parcels
}

fn add(parcels: &mut Vec<Parcel>, first: Sequence, batch: Batch, limits: Limits) {
    let (len, bytes) = (batch.len(), most_bytes(&batch));
    let may_be_outsize = bytes > MAX_EVENT_BYTES || batch.header_names() > Pile::MAX_HEADERS;
    let is_outsize = may_be_outsize
        && !batch
            .events()
            .all(|it| Pile::takes(it.body(), it.headers()));
    let fits = |parcel: &Parcel| {
        !is_outsize
            && !parcel.is_outsize
            && (CALL_BYTES + parcel.bytes + bytes) as u64 <= limits.bytes
            && parcel.numbers.count() + len as u64 <= limits.events
    };
    if len > 1 && !fits(&Parcel::default()) {
        add(parcels, first, batch.slice(0..len / 2), limits);
        return add(
            parcels,
            first + len as u64 / 2,
            batch.slice(len / 2..len),
            limits,
        );
    }
    if !parcels.last().is_some_and(fits) {
        parcels.push(Parcel::default());
    }
    if let Some(parcel) = parcels.last_mut() {
        parcel.numbers.insert(first..first + len as u64);
        parcel.batches.push(batch);
        parcel.bytes += bytes;
        parcel.is_outsize = is_outsize;
    }
}

/// No fewer bytes than the events of `batch` take in any encoding.
pub fn most_bytes(batch: &Batch) -> usize {
    let of_headers = |event: Event| -> usize {
        let pairs = event.headers();
        pairs
            .map(|(name, value)| name.len() + value.len() + HEADER_BYTES)
            .sum()
    };
    let headers = match batch.events().next().filter(|_| batch.is_uniform()) {
        Some(first) => batch.len() * of_headers(first),
        None => batch.events().map(of_headers).sum(),
    };
    batch.text().len() + batch.len() * EVENT_BYTES + headers
}
