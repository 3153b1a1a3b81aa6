//! A broker of its own, which is killed and set up badly.

use std::fs;

use harness::{Peer, Readback, scaled, while_feeding};

use crate::judge::Judge;
use crate::site::{FILE, HTTP, Site, Slow, channel, sink};

#[test]
fn a_killed_broker_costs_nothing_and_the_agent_keeps_accepting() {
    let mut broker = Peer::up(&["kafka", "--quick"]);
    let topic = Judge::of(&broker.address).create("outage", "1");
    let properties = channel(&broker.address, "outage", "parseAsFlumeEvent = false");
    let mut site = Site::with_channel(FILE, &properties, FILE);
    let Site {
        agent,
        input,
        output,
        ..
    } = &mut site;
    agent.start();
    let sent = while_feeding(&mut Slow(input), || {
        for round in 0..scaled(2) {
            let before = output.progress();
            agent.wait_until("it delivers", |_| output.progress() > before);
            broker.process.kill();
            let accepted = agent.books("c1").accepted_events;
            agent.wait_until("it accepts more, and says why that waits", |agent| {
                let channel = agent.inspect().channel("c1");
                channel.books.accepted_events > accepted
                    && channel.reason.unwrap().contains("Kafka does not")
            });
            if round % 2 == 1 {
                agent.kill();
                agent.start();
            }
            broker.restart();
            let delivered = agent.books("c1").delivered_events;
            agent.wait_until("it goes on", |agent| {
                agent.books("c1").delivered_events > delivered
            });
        }
    });
    agent.wait_until("all is through", |_| output.count() >= sent);
    agent.terminate();
    topic.tally(sent).assert_exact();
    output.tally(sent).assert_exact();
    agent.inspect().channel("c1").assert_delivered(sent);
}

#[test]
fn a_cluster_that_is_set_up_badly_is_explained_and_waited_for() {
    let mut broker = Peer::up(&[
        "kafka",
        "--quick",
        "transaction.state.log.replication.factor=3",
        "auto.create.topics.enable=false",
        "transactional.id.expiration.ms=1000",
        "transaction.remove.expired.transaction.cleanup.interval.ms=200",
    ]);
    let judge = Judge::of(&broker.address);
    let [exact, loose] = ["exact", "loose"].map(|name| judge.create(name, "1"));
    let mut waiting = Site::new(HTTP, &sink(&broker.address, "exact", ""));
    waiting.agent.start();
    waiting.post(["a"]);

    let mut going = Site::new(HTTP, &sink(&broker.address, "loose", "exactlyOnce = false"));
    going.agent.start();
    going.post(["a", "b topic=absent", "c"]);
    going.wait_until_settled(3);
    going.assert_dead_letters(&[("b", "topic absent")]);
    assert_eq!(loose.values(), ["a", "c"]);

    waiting.wait_until_told(&[
        "transaction.state.log.replication.factor",
        "at most 1,",
        "exactlyOnce = false",
    ]);
    let mended = "transaction.state.log.replication.factor=1";
    fs::write(broker.data().join("more.properties"), mended).unwrap();
    broker.restart();
    waiting.wait_until_settled(1);

    harness::wait_until("the transactional id has expired", || {
        judge.order("transactions").is_empty()
    });
    waiting.post(["b"]);
    waiting.wait_until_settled(2);
    assert_eq!(exact.values(), ["a", "b"]);
    waiting.agent.inspect().channel("c1").assert_delivered(2);
}
