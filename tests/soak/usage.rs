//! What an agent holds of the machine, and whether that grows.

use std::fmt;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use harness::{Agent, files_under};

/// Each with the growth that passes for noise. That is the same for any length of run, so a
/// longer one finds a smaller leak.
const RESOURCES: [(&str, u64); 4] = [
    ("heap KiB", 16 << 10),
    ("fds", 8),
    ("threads", 4),
    ("store KiB", 32 << 10),
];

/// Of those, the ones that a kill does not set back.
const LASTING: Range<usize> = 3..4;

/// The tenths of the run that are compared. Before the first, caches and pools fill.
const EARLY: Range<usize> = 2..5;
const LATE: Range<usize> = 7..10;

/// In the order of [`RESOURCES`].
pub type Sample = [u64; 4];

pub fn sample(agent: &mut Agent) -> Sample {
    let files = files_under(agent.data_dir());
    let blocks = files.iter().flat_map(|file| file.metadata());
    let store_bytes = blocks.map(|file| file.blocks() * 512).sum::<u64>();
    let process = agent.process();
    [
        process.anonymous_bytes() >> 10,
        process.open_descriptors() as u64,
        process.threads() as u64,
        store_bytes >> 10,
    ]
}

fn median(samples: &[Sample], tenths: Range<usize>, resource: usize) -> u64 {
    let part = &samples[samples.len() * tenths.start / 10..samples.len() * tenths.end / 10];
    let mut values = Vec::from_iter(part.iter().map(|sample| sample[resource]));
    values.sort_unstable();
    values[values.len() / 2]
}

#[track_caller]
pub fn assert_flat(samples: &[Sample], was_killed: bool) {
    for resource in if was_killed {
        LASTING
    } else {
        0..RESOURCES.len()
    } {
        let (name, noise) = RESOURCES[resource];
        let [early, late] = [EARLY, LATE].map(|tenths| median(samples, tenths, resource));
        assert!(late <= early + noise, "{name} grew from {early} to {late}");
    }
}

/// A row for each agent and resource, with the median of each tenth of the run and the peak.
pub fn table(f: &mut fmt::Formatter, agents: &[(&str, &[Sample])]) -> fmt::Result {
    write!(f, "{:<20}", "tenth")?;
    (1..=10).try_for_each(|tenth| write!(f, "{tenth:>7}"))?;
    write!(f, "{:>7}", "peak")?;
    for (agent, samples) in agents {
        for (resource, (name, _)) in RESOURCES.into_iter().enumerate() {
            write!(f, "\n{agent:<10}{name:<10}")?;
            let medians = (0..10).map(|tenth| median(samples, tenth..tenth + 1, resource));
            let peak = samples.iter().map(|sample| sample[resource]).max();
            (medians.chain(peak)).try_for_each(|value| write!(f, "{value:>7}"))?;
        }
    }
    Ok(())
}

#[test]
#[should_panic(expected = "fds grew from 26 to 36")]
fn two_descriptors_a_round_are_caught_in_the_shortest_run() {
    let sample = |round| [9, 20 + 2 * round, 9, 9];
    assert_flat(
        &Vec::from_iter((0..crate::MIN_ROUNDS as u64).map(sample)),
        false,
    );
}
