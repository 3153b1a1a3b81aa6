use std::fs;
use std::net::{TcpListener, TcpStream};

use harness::{
    Agent, Config, Flow, Port, Readback, RolledFiles, Scratch, Setup, Signal, TailedFile, Tally,
    while_feeding,
};

use crate::BINARY;

fn started(agent: &mut Agent) {
    agent.start();
    agent.wait_until("it answers", |agent| {
        agent.run("reload", &[]).code == Some(0)
    });
}

#[test]
fn a_hundred_reloads_under_load_lose_and_repeat_nothing_and_leak_nothing() {
    let dir = Scratch::new();
    let mut input = TailedFile::create(dir.join("in/app.log"));
    let (source, output) = (input.properties(), RolledFiles::new(dir.join("out")));
    fs::write(dir.join("file"), "").unwrap();
    let (working, down) = (
        output.properties(),
        RolledFiles::new(dir.join("file/out")).properties(),
    );
    let plain = |source: &str, channel: &str, sink: &str| {
        Config::new()
            .source("r1", "c1", source)
            .channel("c1", channel)
            .sink("k1", "c1", sink)
    };
    let first = plain(&source, "type = file", &working);
    let good = [
        first.clone(),
        plain(&source, "type = file", &down),
        plain(&source, "type = file\ncapacity = 2000", &down),
        plain(
            &format!("{source}fileHeader = true"),
            "type = file\ncapacity = 2000",
            &down,
        ),
        plain(
            &format!("{source}fileHeader = true"),
            "type = file",
            &working,
        ),
        plain(
            &source,
            "type = memory",
            &format!("{working}sink.rollInterval = 1"),
        ),
        Config::new()
            .source("renamed", "c1", &source)
            .channel("c1", "type = file")
            .sink("k1", "c1", &working),
        Config::new()
            .source("r1", "c1 c2", &source)
            .channel("c1", "type = file")
            .channel("c2", "type = file")
            .sink("k1", "c1", &working)
            .sink("k2", "c2", "type = null"),
    ];
    let bad = [
        plain(&source, "type = flie", &working),
        plain(
            &source,
            &format!(
                "type = file\ndataDirs = {}",
                dir.join("file/data").display()
            ),
            &working,
        ),
    ];
    let mut agent = Agent::new(BINARY, &dir, &first);
    started(&mut agent);
    let before = (
        agent.process().open_descriptors(),
        agent.process().threads(),
    );

    let mut rng = harness::rng();
    let sent = while_feeding(&mut input, || {
        for _ in 0..100 {
            let is_good = rng.u8(..5) > 0;
            agent.configure(
                rng.choice(if is_good { &good[..] } else { &bad[..] })
                    .unwrap(),
            );
            let reloaded = agent.run("reload", &[]);
            assert_eq!(reloaded.code, Some(i32::from(!is_good)), "{reloaded:?}");
        }
        agent.configure(&first);
        assert_eq!(agent.run("reload", &[]).code, Some(0));
    });
    agent.wait_until_delivered("c1", sent);
    let after = (
        agent.process().open_descriptors(),
        agent.process().threads(),
    );
    assert!(
        after.0 < before.0 + 15 && after.1 < before.1 + 15,
        "{before:?} became {after:?}"
    );
    agent.terminate();
    output.tally(sent).assert_exact();
    agent.inspect().channel("c1").assert_delivered(sent);
}

#[test]
fn the_checkpoints_of_restarted_channels_do_not_add_up_in_memory() {
    let config = |capacity: u64| {
        Config::new()
            .source("r1", "c1", "type = seq\ntotalEvents = 1")
            .channel("c1", &format!("type = file\ncapacity = {capacity}"))
            .sink("k1", "c1", "type = null")
    };
    let dir = Scratch::new();
    let mut agent = Agent::new(BINARY, &dir, &config(1));
    started(&mut agent);
    let [before, after] = [2..5, 5..30].map(|capacities| {
        for capacity in capacities {
            agent.configure(&config(capacity));
            assert_eq!(agent.run("reload", &[]).code, Some(0));
        }
        agent.process().anonymous_bytes()
    });
    assert!(after < before + (8 << 20), "{before} became {after}");
}

#[test]
fn only_what_changed_is_restarted() {
    let dir = Scratch::new();
    let mut inputs = ["a", "b"].map(|name| TailedFile::create(dir.join(format!("{name}/app.log"))));
    let outputs = ["1", "2", "3"].map(|name| RolledFiles::new(dir.join(name)));
    let sources = inputs.each_ref().map(TailedFile::properties);
    let config = |channel: &str, output: &RolledFiles| {
        Config::new()
            .source("r1", "c1", &sources[0])
            .channel("c1", "type = file")
            .sink(
                "k1",
                "c1",
                &(outputs[0].properties() + "sink.rollInterval = 0"),
            )
            .source("r2", "c2", &sources[1])
            .channel("c2", channel)
            .sink("k2", "c2", &output.properties())
    };
    let mut agent = Agent::new(BINARY, &dir, &config("type = file", &outputs[1]));
    started(&mut agent);
    for (step, (channel, kept)) in (0..).zip([
        ("type = file", r#"["r1", "r2", "c1", "c2", "k1"]"#),
        ("type = file\ncapacity = 50", r#"["r1", "c1", "k1"]"#),
    ]) {
        inputs
            .iter_mut()
            .for_each(|input| input.append(step * 10..step * 10 + 10));
        agent.configure(&config(channel, &outputs[2]));
        agent.process().signal(Signal::HUP);
        agent.wait_until("it has reloaded", |agent| {
            agent.log().contains(&format!("went on running: {kept}"))
        });
    }
    agent.wait_until("all is delivered", |agent| {
        ["c1", "c2"]
            .iter()
            .all(|name| agent.books(name).delivered_events == 20)
    });
    assert_eq!(
        outputs[0].files().len(),
        1,
        "a sink that restarts begins a new file"
    );
    outputs[0].tally(20).assert_exact();
    let mut tally = Tally::new(20);
    outputs[1..]
        .iter()
        .for_each(|output| output.add_to(&mut tally));
    tally.assert_exact();
}

#[test]
fn a_saved_file_is_loaded_and_a_rejected_one_shows_in_inspect_until_it_is_mended() {
    let mut flow = Flow::new(BINARY, Setup::default());
    let good = fs::read_to_string(flow.agent.config_file()).unwrap();
    started(&mut flow.agent);
    let is_rejected = |agent: &Agent| agent.run("inspect", &[]).stdout.contains("was rejected");

    flow.agent.configure(&good.replace("file_roll", "file_rol"));
    flow.agent.wait_until("inspect shows it", is_rejected);
    flow.input.append(0..10);
    flow.wait_until_delivered(10);

    // As an editor saves: a new file takes the old one's name.
    let (draft, moved) = (
        flow.dir.join("draft"),
        RolledFiles::new(flow.dir.join("moved")),
    );
    fs::write(&draft, good.replace("out1", "moved")).unwrap();
    fs::rename(draft, flow.agent.config_file()).unwrap();
    flow.agent.wait_until("the new sink runs", |agent| {
        !is_rejected(agent) && moved.dir().exists()
    });
}

#[test]
fn the_events_of_a_removed_channel_are_kept_named_and_delivered_when_it_returns() {
    let mut flow = Flow::new(BINARY, Setup::default());
    let config = fs::read_to_string(flow.agent.config_file()).unwrap();
    flow.output().block();
    flow.input.append(0..100);
    started(&mut flow.agent);
    flow.wait_until_accepted(100);

    flow.agent.configure(&config.replace("c1", "c2"));
    assert_eq!(flow.agent.run("reload", &[]).code, Some(0));
    let stranded = flow.channel();
    assert_eq!(stranded.pending_events, 100);
    assert!(stranded.reason.unwrap().contains("no longer reaches"));
    assert_eq!(
        flow.agent
            .run("dump", &["--channel=c1"])
            .stdout
            .lines()
            .count(),
        100
    );

    flow.agent.configure(&config);
    assert_eq!(flow.agent.run("reload", &[]).code, Some(0));
    assert_eq!(
        flow.agent.books("c2").accepted_events,
        0,
        "the source started over"
    );
    flow.output().unblock();
    flow.finish(100);
}

#[test]
fn a_reload_to_a_busy_port_is_rejected_and_the_old_port_stays_open() {
    let (dir, [old, busy]) = (Scratch::new(), [Port::free(), Port::free()]);
    let config = |source: &str| {
        Config::new()
            .source("r1", "c1", source)
            .channel("c1", "type = file")
    };
    let mut agent = Agent::new(BINARY, &dir, &config(&old.source("netcat")));
    started(&mut agent);
    agent.wait_until("it listens", |_| TcpStream::connect(old.address()).is_ok());

    let _other = TcpListener::bind(busy.address()).unwrap();
    agent.configure(&config(&busy.source("netcat")));
    let reloaded = agent.run("reload", &[]);
    assert!(
        reloaded.code == Some(1) && reloaded.stdout.contains("cannot listen on"),
        "{reloaded:?}"
    );
    TcpStream::connect(old.address()).unwrap();

    agent.configure(&config(&old.source("syslogtcp")));
    assert_eq!(
        agent.run("reload", &[]).code,
        Some(0),
        "its own port is not busy"
    );
    agent.terminate();
}
