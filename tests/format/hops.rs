//! Both ends of a hop, after the sender was killed before it saw that its call was stored.

use std::path::Path;

use harness::{Config, Port};
use wal::format::VERSION;

use crate::site::{Site, flow};

const KINDS: [&str; 2] = ["avro", "thrift"];

fn sender(kind: &str, port: &Port, events: u64) -> Config {
    flow(
        &format!("type = seq\ntotalEvents = {events}"),
        &port.sink(kind),
    )
}

fn receiver(kind: &str, port: &Port) -> Config {
    flow(&port.source(kind), "type = null")
}

fn ship(from: &mut Site, to: &mut Site, events: u64) {
    to.agent.start_listening();
    from.agent.drain();
    to.agent.wait_until_delivered("c1", events);
    to.agent.terminate();
    for end in [from, to] {
        end.agent.inspect().channel("c1").assert_delivered(events);
    }
}

fn sessions(receiver: &Site, kind: &str) -> Vec<String> {
    let owned = receiver.state().owners.remove(&format!("source {kind} r1"));
    let keys = owned.unwrap().values.into_keys();
    keys.filter(|key| key.starts_with('#')).collect()
}

pub fn write(dir: &Path) {
    for kind in KINDS {
        let port = Port::free();
        let mut from = Site::new(&sender(kind, &port, 3));
        let mut to = Site::new(&receiver(kind, &port));
        ship(&mut from, &mut to, 3);
        from.save_as_of(&dir.join(format!("{kind}-sink")), |it| {
            !it.claims.is_empty()
        });
        to.save(&dir.join(format!("{kind}-source")));
    }
}

#[test]
fn a_call_in_doubt_is_not_stored_again_and_its_session_is_forgotten_in_every_format() {
    for (version, kind) in (1..=VERSION).flat_map(|it| KINDS.map(|kind| (it, kind))) {
        let port = Port::free();
        let mut from = Site::restored(version, &format!("{kind}-sink"), &sender(kind, &port, 5));
        let mut to = Site::restored(version, &format!("{kind}-source"), &receiver(kind, &port));
        assert_eq!(from.agent.inspect().channel("c1").claimed_events, 3);
        let old = sessions(&to, kind);
        ship(&mut from, &mut to, 5);
        assert!(!sessions(&to, kind).contains(&old[0]));
    }
}
