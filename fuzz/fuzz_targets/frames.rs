//! A segment that was written and then scribbled on gives only frames that were written, and all
//! of those that were not touched. Any payload either is no batch or reads as one.

#![no_main]

use std::path::Path;

use arbitrary::Arbitrary;
use bytes::Bytes;
use flume_wal::event::{Batch, Event};
use libfuzzer_sys::fuzz_target;
use wal::disk::sim::{Image, SimDisk};
use wal::disk::{Access, Disk, Open};
use wal::format::{Content, HEADER_BYTES, Kind, Scanner, lay_out};
use wal::{Payload, SegmentId};

#[derive(Arbitrary, Debug)]
struct Input {
    scribbles: Vec<(u16, Vec<u8>)>,
    payloads: Vec<Vec<u8>>,
}

fuzz_target!(|input: Input| {
    let segment = SegmentId {
        number: 1,
        identity: 0x5eed_0f7e_57ab_1e01,
    };
    let payloads = input
        .payloads
        .iter()
        .map(|bytes| Payload::new(1, [Bytes::from(bytes.clone())]));
    let payloads: Vec<_> = payloads.collect();
    let content = |(first, payload)| Content {
        kind: Kind::Events,
        first,
        payload,
    };
    let contents: Vec<_> = (0..).zip(&payloads).map(content).collect();
    let (parts, _) = lay_out(segment, 0, &contents);

    let (disk, root) = (SimDisk::new(Image::default(), 0), Path::new("/"));
    let file = disk
        .open(
            &root.join(segment.file_name()),
            Open::Create(Access::Private),
        )
        .unwrap();
    file.write(0, &parts).unwrap();
    for (offset, bytes) in input.scribbles {
        file.write(offset.into(), &[bytes.into()]).unwrap();
    }
    let (written, now) = (parts.concat(), file.read(0, usize::MAX).unwrap());

    let mut scanner = Scanner::open(&disk, root, segment, Open::Read).unwrap();
    let (mut at, mut found) = (0, Vec::new());
    while let Some(frame) = scanner.next_frame(at).unwrap() {
        at = frame.next_at();
        if let Some(payload) = scanner.payload(&frame).unwrap() {
            assert_eq!(payload, input.payloads[frame.events.start as usize]);
            found.push(frame.events.start as usize);
            read_as_batch(&payload);
        }
    }
    let mut start = wal::format::preamble::BYTES;
    for (index, payload) in input.payloads.iter().enumerate() {
        let frame = start..start + HEADER_BYTES + payload.len();
        start = frame.end;
        assert_eq!(found.contains(&index), written[frame.clone()] == now[frame]);
    }
});

fn read_as_batch(payload: &Bytes) {
    let Some(batch) = Batch::decode(payload) else {
        return;
    };
    let pieces = batch.split(3);
    let events = pieces.iter().flat_map(Batch::events);
    assert!(events.map(plain).eq(batch.events().map(plain)));
}

fn plain(event: Event<'_>) -> (&[u8], Vec<(&str, &str)>) {
    (event.body(), event.headers().collect())
}
