//! What is stored by a name or by a number, which no later release may give another meaning.

use std::path::Path;

use flume_wal::agent::{Home, Owner};
use flume_wal::channel::Fault;
use flume_wal::inspect::remedy::Launch;
use harness::{Config, Scratch};
use wal::format::VERSION;
use wal::{Change, Harm, Ranges, codec};

use crate::{fixture, simulated, unpack};

fn owner(agent: &str) -> Owner {
    Owner::new(agent, Path::new("/etc/flume/agent.conf"), b"text")
}

fn launch() -> Launch {
    Launch {
        agent: "a1".into(),
        user: 7,
        unit: Some("unit".into()),
        variables: vec!["VARIABLE".into()],
        directory: "/directory".into(),
        files: vec!["/file".into()],
        options: vec!["--option".into()],
        withheld: vec!["secret".into()],
    }
}

pub fn write(to: &Path) {
    let dir = to.join("signed");
    std::fs::create_dir_all(&dir).unwrap();
    Home::at(&dir).sign(&owner("a1"), &launch()).unwrap();
}

#[track_caller]
fn assert_numbered_from<T: serde::Serialize>(first: u32, variants: &[T]) {
    for (number, variant) in (first..).zip(variants) {
        assert_eq!(codec::encode(variant)[..4], number.to_le_bytes());
    }
}

#[test]
fn variants_keep_their_numbers() {
    use Fault::*;
    assert_numbered_from(0, &[Other, Unreachable, Silent, Denied, NoSpace]);
    assert_numbered_from(5, &[DeadLetters, Capacity, MaxBytes, MinFree, Mishaps]);
    use Harm::*;
    assert_numbered_from(0, &[Checksum, Missing, Commits, Unreadable]);
    // The fixture has only the outcome of these, in a snapshot.
    let events = Ranges::default;
    let (reason, amendments) = ("".into(), [Change::Requeue, Change::Purge, Change::Move]);
    assert_numbered_from(10, &amendments.map(|change| change(events())));
    assert_numbered_from(
        13,
        &[Change::SetAside {
            events: events(),
            reason,
        }],
    );
}

#[test]
fn a_kafka_channel_and_a_channel_with_data_dirs_find_their_logs_and_values() {
    let kafka = "type = org.apache.flume.channel.kafka.KafkaChannel
                 kafka.bootstrap.servers = 127.0.0.1:1";
    let config = Config::new()
        .source("r1", "c1 c2", "type = seq")
        .channel("c1", kafka)
        .channel("c2", "type = file\ndataDirs = /nowhere")
        .sink("k1", "c1", "type = null");
    let plan = simulated::plan(&config.to_string(), &Default::default());
    let logs = Home::at(Path::new("/store")).logs(&plan);
    let logs = logs
        .iter()
        .map(|it| format!("{} {:?}", it.dir.display(), it.owners));
    assert_eq!(
        Vec::from_iter(logs),
        [
            r#"/store/channels/c1 ["source seq r1"]"#,
            r#"/nowhere/flume-wal.a1.c2.log ["source seq r1"]"#,
            r#"/store/channels/c1%2Efetched ["source kafka c1.consumer"]"#,
        ]
    );
    let producer = &plan.sinks[1].who;
    assert_eq!([&producer.kind, &producer.name], ["kafka", "c1.producer"]);
}

#[test]
fn the_file_that_names_a_stores_agent_is_read_in_every_format() {
    for version in 1..=VERSION {
        let dir = Scratch::new();
        unpack(&fixture(version, "signed"), &dir);
        let home = Home::at(&dir);
        assert_eq!(home.place(false).launch, Some(launch()));
        assert!(home.check_owner(&owner("a1")).is_ok() && home.check_owner(&owner("a2")).is_err());
    }
}
