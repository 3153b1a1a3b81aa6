//! Any bytes are either no record or no state, or are applied without a panic; and records keep
//! balanced books balanced.

#![no_main]

use libfuzzer_sys::fuzz_target;
use wal::format::Record;
use wal::{LogId, Place, SegmentId, State, codec};

fuzz_target!(|input: (Vec<(u8, &[u8])>, &[u8])| {
    let (records, snapshot) = input;
    let mut sound = State::new(LogId(0));
    let mut any = codec::decode(snapshot).unwrap_or_else(|| sound.clone());
    let mut skips_numbers = false;
    for (segment, bytes) in records {
        let Some(record) = codec::decode::<Record>(bytes) else {
            continue;
        };
        let segment = SegmentId {
            number: segment.into(),
            identity: 0,
        };
        // Recovery fills such a gap before it applies the record.
        skips_numbers |= record.appended.start > sound.next;
        for state in [&mut sound, &mut any] {
            state.apply(
                &record,
                Place {
                    segment,
                    offset: 4096,
                },
                false,
            );
        }
    }
    let (held, counters) = (sound.pending.count() + sound.dead.count(), sound.counters);
    assert_eq!(held, sound.homes.count());
    assert_eq!(
        held,
        sound
            .segments
            .values()
            .map(|segment| segment.live)
            .sum::<u64>()
    );
    let gone = counters.delivered + counters.lost + counters.purged + counters.moved;
    assert!(skips_numbers || sound.next == held + gone);
    assert_eq!(codec::decode::<State>(&codec::encode(&any)), Some(any));
});
