//! Several agents at once: in a chain, and three edges before two collectors.

use std::io;
use std::ops::Range;
use std::thread;
use std::time::Duration;

use harness::{
    Agent, Config, Faults, Feed, Port, Proxy, Readback, Scratch, TailedFile, Tally, holds_within,
    rng, scaled, while_feeding,
};

use crate::{BINARY, Collector, Edge};

/// Deals the events out among several files.
struct Dealer<'a>(Vec<&'a mut TailedFile>);

impl Feed for Dealer<'_> {
    fn feed(&mut self, numbers: Range<u64>) -> io::Result<()> {
        self.0.rotate_left(1);
        self.0[0].append(numbers);
        Ok(())
    }
}

fn three_edges_and_two_collectors(processor: &str) {
    let mut collectors = [(); 2].map(|()| Collector::running("avro", ""));
    let proxies = collectors.each_ref().map(|it| Proxy::to(it.port.address()));
    let mut edges = [(); 3].map(|()| {
        Edge::with(|config| {
            config
                .sink("k1", "c1", &proxies[0].port.sink("avro"))
                .sink("k2", "c1", &proxies[1].port.sink("avro"))
                .sink_group("g1", &format!("sinks = k1 k2\n{processor}"))
        })
    });
    let (inputs, mut agents): (_, Vec<_>) = edges
        .iter_mut()
        .map(|it| (&mut it.input, &mut it.agent))
        .unzip();
    agents.iter_mut().for_each(|agent| agent.start());
    agents.extend(collectors.iter_mut().map(|it| &mut it.agent));

    let mut rng = rng();
    let sent = while_feeding(&mut Dealer(inputs), || {
        for _ in 0..scaled(60) {
            let (pause, proxy) = (
                Duration::from_millis(rng.u64(..120)),
                &proxies[rng.usize(..2)],
            );
            if let Some(agent) = agents.get_mut(rng.usize(..7)) {
                agent.kill();
                thread::sleep(pause / 2);
                agent.start();
            } else {
                let before = proxy.replies_lost();
                proxy.lose_replies();
                holds_within(Duration::from_millis(200), || proxy.replies_lost() > before);
                proxy.heal();
            }
            thread::sleep(pause);
        }
    });

    for edge in &mut edges {
        edge.agent.kill();
        edge.agent.drain();
        assert_eq!(edge.agent.books("c1").possible_repeats, 0);
    }
    let mut tally = Tally::new(sent);
    for collector in &mut collectors {
        collector.agent.kill();
        collector.agent.drain();
        assert!(collector.accepted() > 0);
        collector.output.add_to(&mut tally);
    }
    assert!(proxies.iter().map(Proxy::replies_lost).sum::<u64>() > 0);
    assert_eq!(
        Faults {
            out_of_order: 0,
            ..tally.faults()
        },
        Faults::default(),
        "{tally}"
    );
}

#[test]
fn a_fleet_that_fails_over_is_exact_through_kills_and_lost_replies() {
    three_edges_and_two_collectors(
        "processor.type = failover\nprocessor.priority.k1 = 9\nprocessor.maxpenalty = 200",
    );
}

#[test]
fn a_fleet_that_balances_is_exact_through_kills_and_lost_replies() {
    three_edges_and_two_collectors("processor.type = load_balance");
}

#[test]
fn a_middle_tier_fans_out_exactly_through_kills() {
    let mut ends = [
        Collector::running("avro", ""),
        Collector::running("thrift", ""),
    ];
    let (dir, port) = (Scratch::new(), Port::free());
    let config = Config::new()
        .source("r1", "c1 c2", &port.source("avro"))
        .channel("c1", "type = file")
        .channel("c2", "type = memory")
        .sink("k1", "c1", &ends[0].port.sink("avro"))
        .sink("k2", "c2", &ends[1].port.sink("thrift"));
    let mut middle = Agent::new(BINARY, &dir, &config);
    let mut edge = Edge::new(&port.sink("avro"));
    edge.agent.start();
    let sent = while_feeding(&mut edge.input, || {
        harness::KillLoop::new().kill(scaled(20), &mut middle, |_| ends[0].output.progress());
    });
    middle.start();
    edge.wait_until_delivered(sent);
    middle.terminate();
    middle.drain();
    ends.iter_mut().for_each(|end| end.assert_exact(sent));
}
