//! The usual layout in production, on real servers: edges balance their logs over two collectors,
//! each of which writes to both HDFS and Kafka.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;
use std::{fs, thread};

use harness::{Agent, Config, Peer, Port, Readback, Scratch, TailedFile, rng, scaled, wait_until};

use crate::BINARY;
use crate::judge::{Judge, assert_each_once};

const KILLS: u64 = 40;
const EVENTS_EACH_TIME: u64 = 1500;

/// All files under `/logs`, through Hadoop's own client.
struct Hdfs(Peer);

impl Hdfs {
    fn order(&self, line: &str) -> io::Result<String> {
        let port = fs::read_to_string(self.0.data().join("control"))?;
        let (mut stream, mut answer) = (
            TcpStream::connect(format!("127.0.0.1:{port}"))?,
            String::new(),
        );
        writeln!(stream, "{line}")?;
        stream.read_to_string(&mut answer)?;
        let result = answer.strip_prefix("ok\n").map(String::from);
        result.ok_or_else(|| io::Error::other(answer))
    }
}

impl Readback for Hdfs {
    fn read(&self, each: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        let listing = self.order("list /logs")?;
        assert!(!listing.contains(".tmp"), "{listing}");
        let paths = String::from_iter(listing.lines().filter_map(|it| Some(&it[it.find(' ')?..])));
        let text = self.order(&format!("read{paths}"))?;
        text.lines().for_each(|line| each(line.as_bytes()));
        Ok(())
    }
}

fn edge(input: &TailedFile, collectors: &[Port; 2]) -> Config {
    Config::new()
        .source("r1", "c1", &input.properties())
        .channel("c1", "type = file")
        .sink("k1", "c1", &collectors[0].sink("avro"))
        .sink("k2", "c1", &collectors[1].sink("avro"))
        .sink_group("g1", "sinks = k1 k2\nprocessor.type = load_balance")
}

fn collector(port: &Port, namenode: &str, broker: &str) -> Config {
    let hdfs = format!(
        "type = hdfs\nhdfs.path = {namenode}/logs/%Y-%m-%d\nhdfs.fileType = DataStream
         hdfs.rollCount = 1000\nhdfs.rollSize = 0\nhdfs.rollInterval = 1"
    );
    let kafka = format!(
        "type = org.apache.flume.sink.kafka.KafkaSink\nkafka.bootstrap.servers = {broker}\nkafka.topic = logs"
    );
    Config::new()
        .source("r1", "files stream", &port.source("avro"))
        .channel("files", "type = file")
        .channel("stream", "type = file")
        .sink("k1", "files", &hdfs)
        .sink("k2", "stream", &kafka)
}

#[test]
fn each_line_is_once_in_hdfs_and_once_in_kafka_though_all_agents_are_killed_throughout() {
    let (dir, ports) = (Scratch::new(), [(); 2].map(|()| Port::free()));
    let hdfs = Hdfs(Peer::up(&["hdfs", "--datanodes", "1"]));
    let kafka = Peer::up(&["kafka", "--quick"]);
    let topic = Judge::of(&kafka.address).create("logs", "3");
    let namenode = hdfs.0.address.split(' ').next().unwrap();
    let mut inputs = [0, 1].map(|n| TailedFile::create(dir.join(format!("in-{n}/app.log"))));
    let edges = inputs
        .iter()
        .map(|input| (edge(input, &ports), &["c1"][..]));
    let collectors = ports.iter().map(|port| {
        (
            collector(port, namenode, &kafka.address),
            &["files", "stream"][..],
        )
    });
    let agent = |(n, (config, channels))| {
        (
            Agent::new(BINARY, &dir.join(format!("agent-{n}")), &config),
            channels,
        )
    };
    let mut agents = Vec::from_iter(edges.chain(collectors).enumerate().map(agent));
    agents.iter_mut().for_each(|(agent, _)| agent.start());

    let (mut rng, mut sent) = (rng(), 0);
    let mut feed = || {
        for input in &mut inputs {
            input.append(sent..sent + EVENTS_EACH_TIME);
            sent += EVENTS_EACH_TIME;
        }
    };
    for kill in 0..scaled(KILLS) as usize {
        // Each dies in turn, once one of its sinks has delivered and while more is on the way.
        let (agent, channels) = &mut agents[kill % 4];
        let channel = rng.choice(*channels).unwrap();
        let before = agent.books(channel).delivered_events;
        let mut looks = 0;
        wait_until("it delivers", || {
            if looks % 20 == 0 {
                feed();
            }
            looks += 1;
            agent.books(channel).delivered_events > before
        });
        feed();
        thread::sleep(Duration::from_millis(rng.u64(..250)));
        agent.kill();
        agent.start();
    }

    for (agent, channels) in &mut agents {
        agent.kill();
        agent.drain();
        assert!(
            channels
                .iter()
                .all(|it| agent.books(it).possible_repeats == 0)
        );
    }
    println!("{sent} events");
    assert_each_once(&hdfs.tally(sent));
    assert_each_once(&topic.tally(sent));
}
