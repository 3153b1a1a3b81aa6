//! The configurations that a simulated agent goes through, and the events that it is fed.

use std::collections::BTreeMap;
use std::fmt::Write;

use fastrand::Rng;
use flume_wal::config::Component;
use flume_wal::event::{Batch, BatchBuilder};
use flume_wal::interceptor::{Interceptor, Passed, Rejected};
use flume_wal::plan::{Plan, Registry, Request};

pub const CHANNELS: usize = 3;
pub const SOURCES: usize = 2;

/// Events in one put, and so in one frame.
pub const MAX_PUT: u64 = 6;

/// A set of channels, one bit for each.
pub type Mask = u8;

/// Which components there are, and how they are connected.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// For each source: all its channels, and those of them that are optional.
    pub sources: [(Mask, Mask); SOURCES],
    pub channels: [Option<ChannelLayout>; CHANNELS],
    /// Whether the interceptor rejects some events.
    pub picky: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChannelLayout {
    /// The numbers in its sinks' names.
    pub sinks: Vec<u8>,
    pub capacity: Option<u64>,
    pub cached: bool,
}

impl Layout {
    pub fn random(rng: &mut Rng) -> Layout {
        let mut layout = Layout {
            picky: rng.u8(..3) == 0,
            ..Layout::default()
        };
        let present = [1, 1, 3, 3, 3, 2, 6, 5, 7][rng.usize(..9)];
        for channel in members(present) {
            layout.channels[channel] = Some(ChannelLayout {
                sinks: [&[0][..], &[0], &[0], &[0], &[0], &[1], &[0, 1], &[]][rng.usize(..8)]
                    .to_vec(),
                capacity: (rng.u8(..4) == 0).then(|| rng.u64(4..40)),
                cached: rng.bool(),
            });
        }
        let optional = if rng.u8(..4) == 0 {
            present & (present - 1)
        } else {
            0
        };
        layout.sources[0] = (present, optional);
        layout.sources[1] = (
            if rng.u8(..3) == 0 {
                present & rng.u8(..)
            } else {
                0
            },
            0,
        );
        layout
    }

    /// Every channel with every sink that may have a claim there.
    pub fn for_draining(layouts: &[Layout]) -> Layout {
        let mut all = Layout::default();
        for layout in layouts {
            for (channel, own) in layout.channels() {
                let sinks = &mut all.channels[channel].get_or_insert_default().sinks;
                if !own.sinks.is_empty() || sinks.is_empty() {
                    *sinks = if own.sinks.is_empty() {
                        vec![0]
                    } else {
                        own.sinks.clone()
                    };
                }
            }
        }
        let first = all.channels().next().map_or(0, |(channel, _)| 1 << channel);
        all.sources = [(first, 0); SOURCES];
        all
    }

    pub fn channels(&self) -> impl Iterator<Item = (usize, &ChannelLayout)> {
        self.channels
            .iter()
            .enumerate()
            .filter_map(|(index, own)| Some((index, own.as_ref()?)))
    }

    pub fn plan(&self) -> Plan {
        let mut registry = Registry::default();
        registry.interceptors.push(PICKY);
        let request = Request {
            file: "sim",
            agent: None,
            system: &BTreeMap::new(),
        };
        let (plan, findings) = Plan::check(self.text().as_bytes(), request, &registry);
        plan.unwrap_or_else(|| panic!("{findings:#?}"))
    }

    fn text(&self) -> String {
        let names = |mask| {
            members(mask)
                .map(|channel| format!("c{channel} "))
                .collect::<String>()
        };
        let mut lists = [String::new(), String::new(), String::new()];
        let mut text = String::new();
        let mut define = |kind: usize, name: String, properties: &[(&str, &str)]| {
            lists[kind] += &format!("{name} ");
            let section = ["sources", "channels", "sinks"][kind];
            for (key, value) in properties {
                writeln!(text, "a.{section}.{name}.{key} = {value}").unwrap();
            }
        };
        for (source, &(all, optional)) in
            self.sources.iter().enumerate().filter(|(_, of)| of.0 != 0)
        {
            let properties = [
                ("type", "seq"),
                ("channels", &names(all)),
                ("selector.optional", &names(optional)),
                ("interceptors", "i"),
                ("interceptors.i.type", "picky"),
            ];
            define(0, format!("r{source}"), &properties);
        }
        for (channel, own) in self.channels() {
            let capacity = own.capacity.unwrap_or(0).to_string();
            let cache = if own.cached { "0" } else { "1" };
            define(
                1,
                format!("c{channel}"),
                &[
                    ("type", "file"),
                    ("capacity", &capacity),
                    ("byteCapacity", cache),
                ],
            );
            // A sink that is renamed keeps its directory.
            for (place, sink) in own.sinks.iter().enumerate() {
                let properties = [
                    ("type", "file_roll"),
                    ("channel", &format!("c{channel}")),
                    ("sink.directory", &format!("/out/c{channel}/k{place}")),
                    ("sink.rollInterval", "4"),
                ];
                define(2, format!("c{channel}k{sink}"), &properties);
            }
        }
        let [sources, channels, sinks] = lists;
        format!("a.sources = {sources}\na.channels = {channels}\na.sinks = {sinks}\n{text}")
    }
}

pub fn members(mask: Mask) -> impl Iterator<Item = usize> {
    (0..CHANNELS).filter(move |channel| mask & (1 << channel) != 0)
}

/// An event says where it must end up, so the model needs no memory of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub source: usize,
    pub number: u64,
    /// An event that was put but never committed is made anew in a later life.
    pub life: usize,
    pub channels: Mask,
    pub optional: Mask,
    pub rejected: bool,
    pub padding: usize,
}

impl Event {
    pub fn body(&self) -> Vec<u8> {
        let Event {
            source,
            number,
            life,
            channels,
            optional,
            rejected,
            padding,
        } = *self;
        let rejected = u8::from(rejected);
        let mut body =
            format!("{rejected} {source} {number} {life} {channels} {optional} {padding} ")
                .into_bytes();
        body.resize(body.len() + padding, b'a' + (number % 26) as u8);
        body
    }

    /// The event whose body this is, unless it is garbled.
    pub fn parse(body: &[u8]) -> Option<Event> {
        let mut fields = body.split(|&byte| byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok()?.parse::<usize>().ok();
        let event = Event {
            rejected: next()? == 1,
            source: next().filter(|&source| source < SOURCES)?,
            number: next()? as u64,
            life: next()?,
            channels: next()? as Mask,
            optional: next()? as Mask,
            padding: next().filter(|&padding| padding < body.len())?,
        };
        (event.body() == body).then_some(event)
    }
}

pub fn batch(events: impl Iterator<Item = Event>) -> Batch {
    let mut builder = BatchBuilder::default();
    for event in events {
        builder.push(&event.body());
    }
    builder.finish(0)
}

pub const PICKY: Component<Box<dyn Interceptor>> = Component {
    name: "picky",
    class: "",
    doc: "",
    properties: &[],
    build: |_| Ok(Box::new(Picky)),
};

struct Picky;

impl Interceptor for Picky {
    fn intercept(&self, batch: Batch, rejected: &mut Rejected) -> Passed {
        let is_bad: Vec<_> = batch
            .events()
            .map(|event| event.body()[0] == b'1')
            .collect();
        let (bad, good): (Vec<_>, Vec<_>) = (0..batch.len()).partition(|&index| is_bad[index]);
        rejected.push((batch.select(&bad), "picky".into()));
        Ok(vec![batch.select(&good)])
    }
}
