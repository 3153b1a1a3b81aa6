//! Any stream is read as calls, and as replies, within the limits; and each call can be answered.

#![no_main]

use flume_wal::channel::Signal;
use flume_wal::rpc::{Encoding, Frame, KnownClients, Listener, Protocol, Status};
use libfuzzer_sys::fuzz_target;

const LIMIT: usize = 1 << 16;
const MAX_MEMORY: usize = 1 << 20;

fn next(protocol: Protocol, stream: &mut &[u8]) -> Option<Frame> {
    let hold = async |bytes| assert!(bytes <= LIMIT);
    let read = Signal::default().block_on(Frame::read(protocol, stream, LIMIT, hold));
    read.expect("memory never waits").ok()?
}

fuzz_target!(|bytes: &[u8]| {
    let thrift = [Encoding::Compact, Encoding::Binary].map(Protocol::Thrift);
    for protocol in [Protocol::Avro, thrift[0], thrift[1]] {
        let (mut stream, mut listener) = (bytes, Listener::new(protocol, KnownClients::default()));
        // Lengths that fit are rare, so the whole is also taken for one frame.
        let whole = Frame {
            serial: 0,
            bytes: bytes.to_vec(),
        };
        for frame in std::iter::from_fn(|| next(protocol, &mut stream)).chain([whole]) {
            protocol.reply(&frame);
            let Some(call) = listener.call(&frame) else {
                continue;
            };
            let status = match call.events.map(|events| events.decode(MAX_MEMORY)) {
                Some(Ok(pile)) => {
                    assert!(pile.len() <= frame.bytes.len() && pile.memory() <= MAX_MEMORY);
                    Status::Ok
                }
                Some(Err(why)) => Status::Error(why),
                None => Status::Ok,
            };
            let reply = (call.replier)(&status.into());
            assert!(next(protocol, &mut &reply[..]).is_some());
        }
    }
});
