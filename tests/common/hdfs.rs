//! A flow into an hdfs sink, and the promises that it must keep on every file system.

use std::collections::BTreeMap;

use harness::{Agent, Config, Faults, KillLoop, Scratch, TailedFile, Tally, event, scaled};

pub const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");

/// Files that only a stop closes.
pub const NEVER_ROLLING: &str = "hdfs.fileType = DataStream
    hdfs.rollInterval = 0\nhdfs.rollSize = 0\nhdfs.rollCount = 0\n";

/// Sets the header `digit` to the last one of an event's number.
pub const BY_DIGIT: &str = "interceptors = i\ninterceptors.i.type = regex_extractor
    interceptors.i.regex = ^[0-9]{9}([0-9])
    interceptors.i.serializers = s\ninterceptors.i.serializers.s.name = digit\n";

/// One test's own directory on a file system. Names are relative to it.
pub trait Place {
    fn uri(&self) -> String;

    /// What else a sink needs to reach it.
    fn properties(&self) -> String {
        String::new()
    }

    /// All files, in the order of their names.
    fn files(&self) -> Vec<String>;

    /// The events in these files, as lines.
    fn read(&self, names: &[String]) -> Vec<u8>;

    fn put(&self, name: &str, text: &str);

    fn remove(&self, names: &[String]);

    fn unfinished(&self) -> Vec<String> {
        Vec::from_iter(
            self.files()
                .into_iter()
                .filter(|name| name.ends_with(".tmp")),
        )
    }

    fn finished(&self) -> Vec<String> {
        Vec::from_iter(
            self.files()
                .into_iter()
                .filter(|name| !name.ends_with(".tmp")),
        )
    }
}

/// An agent, not yet started, from a tailed file to a place.
pub struct Flow<'a> {
    pub agent: Agent,
    pub input: TailedFile,
    pub place: &'a dyn Place,
    sent: u64,
    /// The files that a job has taken away, with their events.
    carried: BTreeMap<String, Vec<u8>>,
    _dir: Scratch,
}

impl<'a> Flow<'a> {
    pub fn new(place: &'a dyn Place, sink: &str) -> Flow<'a> {
        Flow::with(place, "", "", sink)
    }

    /// With more properties for the source and the channel too.
    pub fn with(place: &'a dyn Place, source: &str, channel: &str, sink: &str) -> Flow<'a> {
        let dir = Scratch::new();
        let input = TailedFile::create(dir.join("in/app.log"));
        let config = Config::new()
            .source("r1", "c1", &(input.properties() + source))
            .channel("c1", &format!("type = file\n{channel}"))
            .sink("k1", "c1", &sink_properties(place, sink));
        Flow {
            agent: Agent::new(BINARY, &dir, &config),
            input,
            place,
            sent: 0,
            carried: BTreeMap::new(),
            _dir: dir,
        }
    }

    pub fn send(&mut self, events: u64) {
        self.input.append(self.sent..self.sent + events);
        self.sent += events;
    }

    /// Waits until the one open file shows all that was sent.
    #[track_caller]
    pub fn wait_until_shown(&mut self) {
        let (place, lines) = (self.place, event::lines(0..self.sent));
        self.agent
            .wait_until("the open file shows its events", |_| {
                place.read(&place.unfinished()) == lines
            });
    }

    /// Takes the finished files away, as users' jobs do.
    pub fn carry_off(&mut self) {
        let names = self.place.finished();
        for name in &names {
            let lines = self.place.read(std::slice::from_ref(name));
            assert!(
                self.carried.insert(name.clone(), lines).is_none(),
                "{name} came twice"
            );
        }
        self.place.remove(&names);
    }

    /// Panics unless each event is in one finished file, in order within each directory, and
    /// nothing else is left.
    #[track_caller]
    pub fn assert_exact(&mut self) {
        self.assert_once().assert_exact();
    }

    /// The same, but for the order, which a file that is written anew after its claim can upset.
    #[track_caller]
    pub fn assert_once(&mut self) -> Tally {
        assert_eq!(self.place.unfinished(), [""; 0]);
        self.carry_off();
        let (mut tally, mut last_directory) = (Tally::new(self.sent), None);
        for (name, lines) in &self.carried {
            let directory = name.rsplit_once('/').map(|(directory, _)| directory);
            if std::mem::replace(&mut last_directory, directory) != directory {
                tally.next_sink();
            }
            assert!(lines.ends_with(b"\n"), "{name} is empty or cut off");
            lines[..lines.len() - 1]
                .split(|&byte| byte == b'\n')
                .for_each(|body| tally.record(body));
        }
        let Faults {
            lost,
            duplicated,
            garbled,
            ..
        } = tally.faults();
        assert_eq!([lost, duplicated, garbled], [0; 3], "{tally}");
        self.agent
            .inspect()
            .channel("c1")
            .assert_delivered(self.sent);
        tally
    }

    /// Kills the agent again and again, with `between` after each kill, and then drains it.
    pub fn survive_kills(&mut self, kills: u64, mut between: impl FnMut(u64)) {
        let (mut killer, place) = (KillLoop::new(), self.place);
        for kill in 0..scaled(kills) {
            self.send(2000);
            killer.live(&mut self.agent, &|_| place.finished().len() as u64);
            self.agent.kill();
            self.carry_off();
            between(kill);
        }
        self.agent.drain();
        self.assert_exact();
    }
}

/// A `~` in `more` stands for the place's URI.
pub fn sink_properties(place: &dyn Place, more: &str) -> String {
    format!("type = hdfs\nhdfs.path = ~\n{}\n{more}", place.properties()).replace('~', &place.uri())
}

/// Kills that land among many small files, in ten directories.
pub fn survives_kills(place: &dyn Place, kills: u64, sink: &str) {
    let sink = format!("{NEVER_ROLLING}hdfs.path = ~/%{{digit}}\nhdfs.rollCount = 130\n{sink}");
    Flow::with(place, BY_DIGIT, "", &sink).survive_kills(kills, |_| {});
}

/// Two agents race for the same names, each of which another writer may have too.
pub fn shares_a_directory(place: &dyn Place) {
    let sink = format!("{NEVER_ROLLING}hdfs.rollCount = 10");
    let mut flows = [Flow::new(place, &sink), Flow::new(place, &sink)];
    let foreign = ["FlumeData.1", "FlumeData.2.tmp"].map(String::from);
    foreign.iter().for_each(|name| place.put(name, "foreign\n"));
    flows[0].input.append(0..600);
    flows[1].input.append(600..1200);
    flows
        .iter_mut()
        .for_each(|flow| flow.agent.start_with(&["--drain"]));
    for flow in &mut flows {
        assert!(flow.agent.wait_for_exit(harness::PATIENCE).status.success());
        flow.agent.inspect().channel("c1").assert_delivered(600);
    }
    assert_eq!(place.read(&foreign), b"foreign\nforeign\n");
    place.remove(&foreign);
    assert_eq!(place.unfinished(), [""; 0]);
    let lines = place.read(&place.finished());
    let mut lines = Vec::from_iter(lines.split_inclusive(|&byte| byte == b'\n'));
    lines.sort_unstable();
    assert!(lines.concat() == event::lines(0..1200));
}

/// The events for a directory that is a file, or is below one, are dead letters, and the rest flow.
pub fn passes_a_file_in_the_way(place: &dyn Place) {
    place.put("5", "");
    for path in ["~/%{digit}", "~/%{digit}/%Y/%m"] {
        passes_over_one_digit(place, &format!("hdfs.path = {path}"));
    }
}

/// The events of one digit are dead letters for `sink`, and the rest flow.
pub fn passes_over_one_digit(place: &dyn Place, sink: &str) {
    let mut flow = Flow::with(place, BY_DIGIT, "", &format!("{NEVER_ROLLING}{sink}"));
    flow.send(100);
    flow.agent.drain();
    let channel = flow.agent.inspect().channel("c1");
    assert_eq!(
        (channel.books.delivered_events, channel.dead_letters),
        (90, 10)
    );
}
