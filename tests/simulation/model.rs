//! The promises, checked against what a crash left: restart, drain, cut the power, and count.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use flume_wal::channel::{Channel, Fetcher};
use wal::disk::sim::{Image, SimDisk};

use crate::layout::{CHANNELS, Event, Layout, MAX_PUT, SOURCES, members};
use crate::life::{Checkpoints, Life, STORE};

/// What the world outside the agent knows at the moment of a crash.
#[derive(Clone, Default)]
pub struct Known {
    /// The configuration of every life so far.
    pub layouts: Vec<Layout>,
    /// For each source, the number after the last acknowledged event.
    pub acked: [u64; SOURCES],
    /// For each channel, whether a bit of its log was flipped.
    pub flipped: [bool; CHANNELS],
    /// Whether the present life got as far as opening its store.
    pub opened: bool,
    pub checkpoints: Checkpoints,
}

impl Known {
    /// The different sets of sinks that a channel has had.
    fn sinks(&self, channel: usize) -> Vec<&Vec<u8>> {
        let layouts = self
            .layouts
            .iter()
            .filter_map(|layout| layout.channels[channel].as_ref());
        let mut sets: Vec<_> = layouts
            .map(|own| &own.sinks)
            .filter(|sinks| !sinks.is_empty())
            .collect();
        sets.dedup();
        sets
    }
}

/// What came out of one channel.
#[derive(Default)]
struct Received {
    /// By source and number, with how often each came.
    events: BTreeMap<(usize, u64), (Event, u64)>,
    garbled: u64,
    in_order: bool,
}

/// Checks every promise on `image`, and panics if one is broken.
pub fn check(image: &Image, known: &Known, rng: &mut Rng) {
    if known.opened && rng.u8(..8) == 0 {
        an_absent_log_is_waited_for(image.clone(), known, rng);
    }
    let disk = SimDisk::new(image.clone(), rng.u64(..));
    let layout = Layout::for_draining(&known.layouts);
    let mut life =
        Life::start(&disk, &layout, usize::MAX, &known.checkpoints).expect("it starts unaided");
    life.settle();
    let mut last = disk.machine().image.clone();
    last.lose_power(rng);

    let channels = layout
        .channels()
        .map(|(index, _)| index)
        .zip(&life.wiring.channels);
    let received: BTreeMap<_, _> = channels
        .map(|(index, channel)| (index, audit(&last, index, channel, known)))
        .collect();
    let mut missing = [0; CHANNELS];
    let mut vanished = 0;
    for (source, position) in life.positions().into_iter().enumerate() {
        assert!(
            position >= known.acked[source],
            "r{source} restarts before an acknowledged event"
        );
        for (channel, (own, _)) in &received {
            let beyond = own.events.range((source, position)..(source + 1, 0)).next();
            assert!(
                beyond.is_none(),
                "c{channel} has {beyond:?}, which r{source} will read again"
            );
        }
        for number in 0..position {
            let has = |channel: usize| received.get(&channel)?.0.events.get(&(source, number));
            let Some(&(event, _)) = (0..CHANNELS).find_map(has) else {
                vanished += 1;
                continue;
            };
            let required = event.channels & !event.optional;
            let wanted = if event.rejected {
                1 << required.trailing_zeros()
            } else {
                required
            };
            for (channel, missing) in missing.iter_mut().enumerate() {
                assert!(
                    has(channel).is_none_or(|(copy, _)| *copy == event),
                    "{event:?} was committed in two lives"
                );
                assert!(has(channel).is_none() || members(event.channels).any(|c| c == channel));
                *missing +=
                    u64::from(has(channel).is_none() && members(wanted).any(|c| c == channel));
            }
        }
    }
    let reported: u64 = received.values().map(|(_, lost)| lost).sum();
    assert!(
        vanished <= reported,
        "{vanished} events are lost, and {reported} reported"
    );
    for (channel, (_, lost)) in &received {
        assert!(
            missing[*channel] <= *lost,
            "c{channel} lacks {} events, and reports {lost}",
            missing[*channel]
        );
    }
}

/// Checks one channel's books against its output, and gives that with the reported loss.
fn audit(image: &Image, index: usize, channel: &Channel, known: &Known) -> (Received, u64) {
    let mut received = read_output(image, index);
    let delivered = received.events.len() as u64;
    let state = channel.view().state().clone();
    let (letters, damage) = Fetcher::new(channel.view())
        .load(&mut state.dead.iter().collect(), usize::MAX)
        .unwrap();
    for event in letters.batches().flat_map(|batch| batch.events()) {
        let event = Event::parse(event.body())
            .filter(|event| event.rejected)
            .expect("a dead letter is whole");
        assert!(
            received
                .events
                .insert((event.source, event.number), (event, 1))
                .is_none()
        );
    }
    let counters = state.counters;
    let lost = counters.lost + damage.iter().map(|damage| damage.lost.count()).sum::<u64>();
    let repeats: u64 = received.events.values().map(|(_, copies)| copies - 1).sum();
    let name = format!("c{index}");

    assert!(state.pending.is_empty(), "{name} does not drain");
    assert_eq!(
        state.next,
        counters.delivered + state.dead.count() + counters.lost,
        "{name}'s books do not balance"
    );
    assert!(
        (counters.delivered..=counters.delivered + counters.lost).contains(&delivered),
        "{name} delivered {delivered}: {counters:?}"
    );
    assert!(
        repeats <= counters.possible_repeats,
        "{name} repeated {repeats} events: {counters:?}"
    );
    if known.flipped[index] {
        assert!(lost <= MAX_PUT, "one bit cost {name} more than its frame");
        assert!(
            counters.lost == 0 || !state.damage.is_empty(),
            "{name} keeps quiet about its loss"
        );
    } else {
        assert!(
            lost == 0 && state.damage.is_empty(),
            "{name} takes a crash for damage: {:?}",
            state.damage
        );
    }
    // A claim is given up only if its sink has left with no heir, or its events are damaged.
    let sinks = known.sinks(index);
    if (sinks.len() <= 1 || sinks.iter().all(|sinks| sinks.len() == 1)) && lost == 0 {
        assert_eq!(counters.possible_repeats, 0, "{name} gave up a claim");
        assert!(
            received.in_order || sinks.iter().any(|sinks| sinks.len() > 1),
            "{name} is out of order"
        );
    }
    assert!(
        received.garbled == 0 || counters.possible_repeats + lost > 0,
        "{name} has garbled lines"
    );
    (received, lost)
}

fn read_output(image: &Image, channel: usize) -> Received {
    let mut received = Received {
        in_order: true,
        ..Received::default()
    };
    let mut last = [None; SOURCES];
    let sinks =
        ["/out", "/carried"].map(|top| image.children(&Path::new(top).join(format!("c{channel}"))));
    for file in in_order(
        sinks
            .iter()
            .flatten()
            .flat_map(|sink| image.children(sink))
            .collect(),
    ) {
        for line in image
            .read(&file)
            .unwrap()
            .split_inclusive(|&byte| byte == b'\n')
        {
            let Some(event) = line
                .strip_suffix(b"\n")
                .and_then(Event::parse)
                .filter(|event| !event.rejected)
            else {
                received.garbled += 1;
                continue;
            };
            let (first, copies) = received
                .events
                .entry((event.source, event.number))
                .or_insert((event, 0));
            assert_eq!(*first, event, "an event was committed in two lives");
            *copies += 1;
            received.in_order &= last[event.source].replace(event.number) < Some(event.number);
        }
    }
    received
}

/// Output files by the time and the count in their names.
pub fn in_order(mut files: Vec<PathBuf>) -> Vec<PathBuf> {
    files.sort_by_cached_key(|file| {
        let name = file.file_name().unwrap().to_str().unwrap();
        name.split('-')
            .map(|part| part.parse::<u64>().unwrap())
            .collect::<Vec<_>>()
    });
    files
}

fn an_absent_log_is_waited_for(mut image: Image, known: &Known, rng: &mut Rng) {
    let layout = known.layouts.last().unwrap();
    let (channel, _) = rng.choice(layout.channels().collect::<Vec<_>>()).unwrap();
    let dir = Path::new(STORE).join(format!("channels/c{channel}"));
    image
        .carry_off(&dir, Path::new("/unmounted/log"))
        .expect("the log's directory is durable");
    let started = Life::start(&SimDisk::new(image, 0), layout, 0, &Checkpoints::new());
    assert!(
        matches!(started, Err(wal::Error::Absent { .. })),
        "c{channel} starts afresh without its log"
    );
}
