use std::collections::BTreeMap;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::event::BatchBuilder;

type Plain = (Vec<u8>, BTreeMap<String, String>);

const PROTOCOLS: &[Protocol] = &[
    Protocol::Avro,
    #[cfg(feature = "thrift")]
    Protocol::Thrift(Encoding::Compact),
    #[cfg(feature = "thrift")]
    Protocol::Thrift(Encoding::Binary),
];

fn read(protocol: Protocol, bytes: &[u8], limit: u64) -> Frame {
    let mut stream = bytes;
    let reading = Frame::read(protocol, &mut stream, limit as usize, async |_| {});
    let frame = crate::channel::Signal::default().block_on(reading).unwrap();
    frame.unwrap().unwrap()
}

fn plain(batches: &[Batch]) -> impl Iterator<Item = Plain> {
    let own = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
    let events = batches.iter().flat_map(Batch::events);
    events.map(move |event| (event.body().to_vec(), event.headers().map(own).collect()))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn parcels_keep_to_the_limits_and_arrive_as_they_left(
        events in vec((vec(any::<u8>(), 0..200), btree_map("[ab]", "x|.{0,3}", 0..3)), 1..40),
        limits in (400..3000u64, 1..30u64).prop_map(|(bytes, events)| Limits { bytes, events }),
        protocol in proptest::sample::select(PROTOCOLS),
    ) {
        let mut builder = BatchBuilder::default();
        for (body, headers) in &events {
            builder.push(body);
            headers.iter().for_each(|(name, value)| _ = builder.header(name, value));
        }
        let mut listener = Listener::new(protocol, KnownClients::default());
        if protocol == Protocol::Avro {
            listener.call(&read(protocol, &avro::greeting(1, None), limits.bytes)).unwrap();
        }
        let (mut arrived, control) = (Vec::new(), Control::Batch(u64::MAX));
        for parcel in parcels::pack([(7, &builder.finish(0))].into_iter(), limits) {
            prop_assert!(parcel.numbers.count() <= limits.events && !parcel.is_over(limits));
            prop_assert_eq!(parcel.numbers.first().unwrap().start, 7 + arrived.len() as u64);
            let sent = protocol.call(u32::MAX, Some(control), &parcel.batches);
            let frame = read(protocol, &sent, limits.bytes);
            let call = listener.call(&frame).unwrap();
            prop_assert_eq!(call.control, Some(Ok(control)));
            arrived.extend(plain(&call.events.unwrap().decode(usize::MAX).unwrap().finish()));

            let reply = Reply { status: Status::Failed, answer: Some(Answer::Closed(Some(3))) };
            let frame = read(protocol, &(call.replier)(&reply), limits.bytes);
            prop_assert_eq!(protocol.reply(&frame), Some((u32::MAX, reply)));
        }
        prop_assert_eq!(arrived, events);
    }
}

/// Agents of different versions talk to each other, so these bytes may never change.
#[test]
fn controls_have_the_documented_bytes() {
    let (session, forget) = (SessionId([7; 16]), Some(SessionId([9; 16])));
    let limits = Limits {
        bytes: 5,
        events: 6,
    };
    let (kind, number) = (u32::to_le_bytes, u64::to_le_bytes);
    let pairs: [(_, &[&[u8]]); 6] = [
        (Control::Hello.encode(), &[&kind(0)]),
        (
            Control::Open { session, forget }.encode(),
            &[&kind(1), &[7; 16], &[1], &[9; 16]],
        ),
        (Control::Batch(4).encode(), &[&kind(2), &number(4)]),
        (Control::Close(session).encode(), &[&kind(3), &[7; 16]]),
        (
            Answer::Hello(limits).encode(),
            &[&kind(0), &number(5), &number(6)],
        ),
        (
            Answer::Closed(Some(4)).encode(),
            &[&kind(1), &[1], &number(4)],
        ),
    ];
    for (encoded, expected) in pairs {
        assert_eq!(encoded, expected.concat());
    }
}
