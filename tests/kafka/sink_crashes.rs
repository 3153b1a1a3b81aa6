//! The sink under kills, lost replies and late requests.

use harness::{KillLoop, Readback, scaled, while_feeding};

use crate::cluster::CLUSTER;
use crate::judge::{Topic, assert_each_once};
use crate::relay::{self, Mishap, Relay};
use crate::site::{FILE, Site, Slow, sink};

/// A running agent behind a relay, which has delivered the first ten events.
fn at_work(topic: &str, more: &str) -> (Site, Relay, Topic) {
    let (relay, topic) = (CLUSTER.relay(), CLUSTER.judge.create(topic, "1"));
    let mut site = Site::new(FILE, &sink(&relay.address(), &topic.name, more));
    site.input.append(0..10);
    site.agent.start();
    site.wait_until_settled(10);
    (site, relay, topic)
}

#[track_caller]
fn assert_exact(site: &Site, topic: &Topic, sent: u64) {
    topic.tally(sent).assert_exact();
    site.agent.inspect().channel("c1").assert_delivered(sent);
}

#[test]
fn kills_lose_and_repeat_nothing() {
    let topic = CLUSTER.judge.create("kills", "1");
    let mut site = Site::new(FILE, &sink(&CLUSTER.judge.broker, "kills", ""));
    let sent = while_feeding(&mut Slow(&mut site.input), || {
        KillLoop::new().kill(scaled(20), &mut site.agent, |_| topic.count());
    });
    site.agent.drain();
    assert_exact(&site, &topic, sent);
}

#[test]
fn a_kill_at_any_request_of_a_transaction_is_cleared_up() {
    let (mut site, relay, topic) = at_work("steps", "");
    let mut sent = 10;
    for (kind, mishap) in [
        (relay::PRODUCE, Mishap::LostReply),
        (relay::MARKER, Mishap::LostReply),
        (relay::END_TRANSACTION, Mishap::Swallow),
        (relay::END_TRANSACTION, Mishap::LostReply),
    ] {
        relay.spoil(kind, mishap, true, || site.input.append(sent..sent + 10));
        sent += 10;
        site.agent.kill();
        relay.heal();
        site.agent.start();
        site.wait_until_settled(sent);
    }
    assert_exact(&site, &topic, sent);
}

#[test]
fn a_backlog_that_fills_the_queue_survives_a_failure_in_the_middle_of_a_transaction() {
    let (mut site, relay, topic) = at_work("backlog", "");
    site.agent.terminate();
    site.input.append(10..200_000);
    relay.spoil(relay::PRODUCE, Mishap::LostReply, true, || {
        site.agent.start()
    });
    site.wait_for_reason("Kafka does not");
    relay.heal();
    site.wait_until_settled(200_000);
    assert_exact(&site, &topic, 200_000);
}

#[test]
fn lost_replies_lose_and_repeat_nothing() {
    let (mut site, relay, topic) = at_work("replies", "");
    let kinds = [
        relay::ADD_PARTITIONS,
        relay::PRODUCE,
        relay::ADD_OFFSETS,
        relay::MARKER,
        relay::END_TRANSACTION,
    ];
    let mut sent = 10;
    for kind in kinds.into_iter().cycle().take(scaled(5) as usize) {
        relay.spoil(kind, Mishap::LostReply, false, || {
            site.input.append(sent..sent + 100)
        });
        sent += 100;
        site.wait_until_settled(sent);
    }
    assert_exact(&site, &topic, sent);
}

#[test]
fn brokers_that_vanish_at_any_request_are_reported_and_waited_for() {
    let (mut site, relay, topic) = at_work("vanishing", "");
    for (sent, kind) in (10..).zip([relay::PRODUCE, relay::MARKER, relay::END_TRANSACTION]) {
        relay.spoil(kind, Mishap::LostReply, true, || {
            site.input.append(sent..sent + 1)
        });
        site.wait_for_reason("Kafka does not");
        relay.heal();
        site.wait_until_settled(sent + 1);
    }
    assert_exact(&site, &topic, 13);
}

#[test]
fn a_commit_that_times_out_is_looked_up_and_the_producer_is_rebuilt() {
    let (mut site, relay, topic) = at_work("timeout", "kafka.producer.request.timeout.ms = 3000");
    relay.spoil(relay::END_TRANSACTION, Mishap::Swallow, false, || {
        site.input.append(10..20)
    });
    site.wait_until_settled(20);
    assert!(site.agent.log().contains("does not confirm a transaction"));
    assert_exact(&site, &topic, 20);
}

#[test]
fn a_late_copy_of_a_commit_cannot_end_the_next_transaction() {
    let (mut site, relay, topic) = at_work("late", "");
    relay.spoil(relay::END_TRANSACTION, Mishap::Delay, false, || {
        site.input.append(10..20)
    });
    site.wait_until_settled(20);
    // The next one has its records, but not yet its marker.
    relay.spoil(relay::ADD_OFFSETS, Mishap::Swallow, false, || {
        site.input.append(20..30)
    });
    relay.release();
    site.agent.kill();
    site.agent.drain();
    assert_exact(&site, &topic, 30);
}

#[test]
fn a_claim_whose_marker_is_gone_is_sent_again_and_counted() {
    let (mut site, relay, topic) = at_work("expired", "kafka.producer.transactional.id = expired");
    relay.spoil(relay::END_TRANSACTION, Mishap::LostReply, true, || {
        site.input.append(10..11)
    });
    site.agent.kill();
    topic.wait_for(11);
    harness::wait_until("the group is deleted", || {
        (topic.judge.try_order("delete-groups expired-", Vec::new()))
            .is_ok_and(|groups| groups.len() == 1)
    });
    relay.heal();
    site.agent.drain();
    let faults = topic.tally(11).faults();
    assert_eq!((faults.lost, faults.duplicated), (0, 1));
    assert_eq!(site.agent.books("c1").possible_repeats, 1);
}

#[test]
fn without_transactions_nothing_is_lost_and_each_repeat_is_counted() {
    let (mut site, relay, topic) = at_work("at-least-once", "exactlyOnce = false");
    assert!(
        site.agent
            .run("check", &[])
            .stdout
            .contains("may send an event again")
    );
    relay.spoil(relay::PRODUCE, Mishap::LostReply, false, || {
        site.input.append(10..11)
    });
    site.wait_until_settled(11);
    relay.spoil(relay::PRODUCE, Mishap::LostReply, true, || {
        site.input.append(11..12)
    });
    site.agent.kill();
    relay.heal();
    site.agent.drain();
    let faults = topic.tally(12).faults();
    assert_eq!((faults.lost, faults.duplicated), (0, 2));
    assert_eq!(site.agent.books("c1").possible_repeats, 2);
}

#[test]
fn two_copies_of_a_store_stop_fencing_each_other() {
    let topic = CLUSTER.judge.create("copies", "2");
    let mut sites = [(); 2].map(|()| {
        Site::new(
            FILE,
            &sink(
                &CLUSTER.judge.broker,
                "copies",
                "kafka.producer.transactional.id = copies",
            ),
        )
    });
    sites[0].input.append(0..1);
    sites[0].agent.drain();
    sites[1].copy_store_of(&sites[0]);
    sites.iter_mut().for_each(|site| site.agent.start());
    for number in 1..9 {
        sites[number as usize % 2].input.append(number..number + 1);
        topic.wait_for(number + 1);
    }
    assert_each_once(&topic.tally(9));
    assert!(topic.judge.order("delete-groups copies-").len() > 1);
}
