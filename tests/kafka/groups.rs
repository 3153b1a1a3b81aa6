//! Several collectors in one group.

use harness::{Readback, Tally, scaled, wait_until, while_feeding};

use crate::cluster::CLUSTER;
use crate::judge::{Topic, assert_each_once};
use crate::relay::{self, Mishap};
use crate::site::{FILE, Site, Slow, source};

fn collector(topic: &Topic, more: &str, channel: &str) -> Site {
    Site::with_channel(
        &source(&topic.judge.broker, &topic.name, more),
        channel,
        FILE,
    )
}

fn wait_for_members(topic: &Topic, partitions: &[u64]) {
    let what = format!("the members have {partitions:?} partitions");
    wait_until(&what, || topic.judge.members(&topic.name) == partitions);
}

fn assert_shared_exactly(sites: &[Site], sent: u64) {
    let delivered = || {
        sites
            .iter()
            .map(|site| site.agent.books("c1").delivered_events)
    };
    wait_until("all is delivered", || delivered().sum::<u64>() >= sent);
    let mut tally = Tally::new(sent);
    sites.iter().for_each(|site| site.output.add_to(&mut tally));
    assert_each_once(&tally);
    for site in sites {
        assert_eq!(site.agent.books("c1").possible_repeats, 0);
    }
}

#[test]
fn two_collectors_share_a_topic_through_rebalances_and_kills() {
    let topic = CLUSTER.judge.create("shared", "4");
    let more = "kafka.consumer.session.timeout.ms = 600000";
    let mut sites = [(); 2].map(|()| collector(&topic, more, "type = file"));

    let accepted = |site: &Site| site.agent.books("c1").accepted_events;
    let sent = while_feeding(&mut Slow(&mut topic.clone()), || {
        sites.iter_mut().for_each(|site| site.agent.start());
        for round in 0..scaled(4) as usize {
            let site = &mut sites[round % 2];
            wait_for_members(&topic, &[2, 2]);
            site.wait_until_accepted(accepted(site) + 1);
            site.agent.kill();
            let before = accepted(site);
            site.agent.start();
            site.wait_until_accepted(before + 1);
            site.agent.terminate();
            wait_for_members(&topic, &[4]);
            site.agent.start();
        }
    });
    assert_shared_exactly(&sites, sent);
    wait_until("the group has no lag", || topic.lag("shared") == 0);
}

#[test]
fn a_collector_whose_channel_is_full_hands_over_what_it_has_not_stored() {
    let topic = CLUSTER.judge.create("handed", "2");
    let mut sites = [
        collector(&topic, "", "type = file\ncapacity = 100"),
        collector(&topic, "", "type = file"),
    ];
    sites[0].output.block();
    topic.append(0..2000);
    sites[0].agent.start();
    sites[0].wait_until_told(&["is full"]);
    sites[1].agent.start();
    wait_for_members(&topic, &[1, 1]);
    sites[0].output.unblock();
    assert_shared_exactly(&sites, 2000);
}

/// The larger backlog also uses up what a source may have in flight.
#[test]
fn a_collector_that_cannot_go_on_leaves_the_group_until_it_has_room() {
    for (events, capacity) in [(2000, 500), (100_000, 20_000)] {
        let topic = CLUSTER.judge.create(&format!("stalled-{events}"), "2");
        let channel = format!("type = file\ncapacity = {capacity}");
        let mut site = collector(
            &topic,
            "kafka.consumer.max.poll.interval.ms = 4000",
            &channel,
        );
        site.output.block();
        topic.append(0..events);
        site.agent.start();
        site.wait_until_told(&["has left group"]);
        wait_for_members(&topic, &[]);
        assert_eq!(
            topic.lag(&topic.name),
            events - site.agent.books("c1").accepted_events
        );
        site.output.unblock();
        assert_shared_exactly(&[site], events);
    }
}

#[test]
fn a_copy_of_a_stopped_store_is_a_member_of_its_own() {
    let topic = CLUSTER.judge.create("cloned", "2");
    let mut sites = [(); 2].map(|()| collector(&topic, "", "type = file"));
    sites[0].agent.drain();
    sites[1].copy_store_of(&sites[0]);
    sites.iter_mut().for_each(|site| site.agent.start());
    wait_for_members(&topic, &[1, 1]);
    assert!(
        sites
            .iter()
            .all(|site| !site.agent.log().contains("Fenced"))
    );
}

#[test]
fn what_another_member_has_read_again_is_counted_once_the_dead_one_is_back() {
    let (topic, relay) = (CLUSTER.judge.create("overlap", "1"), CLUSTER.relay());
    let brief = "kafka.consumer.session.timeout.ms = 6000";
    let mut dead = Site::new(&source(&relay.address(), "overlap", brief), FILE);
    let mut heir = collector(&topic, "", "type = file");
    topic.append(0..5);
    dead.agent.start();
    wait_until("the group has heard", || topic.lag("overlap") == 0);
    relay.spoil(relay::OFFSET_COMMIT, Mishap::Swallow, true, || {
        topic.append(5..12)
    });
    dead.agent.kill();
    relay.heal();
    let unheard = dead.agent.books("c1").accepted_events - 5;
    assert!(unheard > 0);

    heir.agent.start();
    heir.wait_until_settled(7);
    for _ in 0..2 {
        dead.agent.drain();
        assert_eq!(dead.agent.books("c1").possible_repeats, unheard);
    }
    assert_eq!(heir.agent.books("c1").possible_repeats, 0);
}
