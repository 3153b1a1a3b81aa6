//! What a flow is made of. Each differs from [`MAIN`] in as little as it can.

use crate::input::{self, Shape, Wrapping};

#[derive(Clone, Copy)]
pub struct Flow {
    /// `group/what`.
    pub name: &'static str,
    pub shape: Shape,
    /// How its lines are written or sent, with a name for that.
    pub wrapping: (&'static str, Wrapping),
    /// It gets only one in this many of the usual bytes.
    pub slowness: u64,
    pub source: Source,
    /// More properties for the source, such as interceptors.
    pub steps: &'static str,
    pub lanes: Lanes,
    /// A second agent, between the channel and the sink.
    pub hop: Option<Hop>,
    pub sink: Sink,
    /// Whether each sync takes 10 ms longer.
    pub has_slow_disk: bool,
    pub proof: Proof,
    pub floor: Floor,
    /// Whether Flume has the same components.
    pub suits_flume: bool,
    pub rival: Rival,
}

/// A tailed access log, through a channel, into a file.
pub const MAIN: Flow = Flow {
    name: "input/access log",
    shape: Shape::Access,
    wrapping: ("plain", input::plain),
    slowness: 1,
    source: Source::Tailed(1),
    steps: "",
    lanes: Lanes::One,
    hop: None,
    sink: Sink::Rolled(""),
    has_slow_disk: false,
    proof: Proof::Lines,
    floor: Floor::Disk,
    suits_flume: true,
    rival: Rival::FluentBit(""),
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// So many files.
    Tailed(u64),
    Spooled(u64),
    /// A tailed file that is not in the page cache.
    Cold,
    /// The channel has the events already, and is not in the page cache.
    Backlog,
    Command,
    /// Its type, and the property that says how many events to make.
    Generated(&'static str, &'static str),
    /// Its type, and who sends to it.
    Network(&'static str, Client),
    Kafka,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Client {
    /// One connection, which waits for nothing.
    Stream,
    /// So many connections, each of which waits for an `OK` after each line.
    Waiting(usize),
    Datagrams,
    /// So many HTTP connections, and so many events in a request.
    Requests(usize, usize),
}

/// Each channel has a sink of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lanes {
    One,
    /// So many channels, each of which gets every event.
    Copies(u64),
    /// Two channels, between which the selector shares the events.
    Split,
    /// So many sources, each with a file and a channel.
    Apart(u64),
    Kafka,
}

#[derive(Clone, Copy)]
pub struct Hop {
    pub kind: &'static str,
    /// More properties for both ends.
    pub settings: &'static str,
    /// Made by a relay in this process.
    pub round_trip_ms: u64,
    /// Sinks of the edge, each with a connection of its own.
    pub senders: u64,
}

/// With more properties, in which `~` is the place for the output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sink {
    Rolled(&'static str),
    Local(&'static str),
    Hdfs,
    S3,
    Http(&'static str),
    Kafka,
    Logger,
    Null,
    /// A Java class that appends to a file.
    Java,
}

/// How to see that the flow did its work.
#[derive(Clone, Copy)]
pub enum Proof {
    /// The output has each line once.
    Lines,
    /// The same, once this has turned each line back. It gives `None` for one that was not changed.
    Rewritten(fn(&str) -> Option<String>),
    /// The same, but for the lines that this picks, which must not be there.
    Without(fn(&str) -> bool),
    /// The channel's books have each event as delivered. The tests read such outputs back.
    Books,
}

/// The least that the flow has to do, done by something that does nothing else.
#[derive(Clone, Copy)]
pub enum Floor {
    /// A synced copy of the bytes for each log and each output.
    Disk,
    /// Compressing the input, on all cores.
    Codec(fn(&[u8]) -> Vec<u8>),
    /// Writing, syncing and renaming a file for every so many events, on ten threads.
    Files(usize),
    /// The same messages, between a client and a server that do nothing with them.
    Socket,
    /// The same, but the server syncs each message before it answers.
    Syncs,
    /// The server's own client: `kcat`, `hadoop fs -put` or `curl`.
    Client,
}

/// The fastest peer other than Flume that can run the flow.
#[derive(Clone, Copy)]
pub enum Rival {
    None,
    /// With these further sections.
    FluentBit(&'static str),
    /// With this input module.
    Rsyslog(&'static str),
}

impl Flow {
    pub fn files(&self) -> u64 {
        match (self.source, self.lanes) {
            (_, Lanes::Apart(files)) | (Source::Tailed(files) | Source::Spooled(files), _) => files,
            _ => 1,
        }
    }

    pub fn channels(&self) -> u64 {
        match self.lanes {
            Lanes::One | Lanes::Kafka => 1,
            Lanes::Split => 2,
            Lanes::Copies(channels) | Lanes::Apart(channels) => channels,
        }
    }

    /// How often each line arrives.
    pub fn copies(&self) -> u64 {
        match self.lanes {
            Lanes::Copies(copies) => copies,
            _ => 1,
        }
    }
}
