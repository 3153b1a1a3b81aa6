//! An operator skips, releases, requeues, purges and moves, and the power fails at every step.
//!
//! First a source feeds `old` and `c1`, and an interceptor rejects some events. Then `c2` replaces
//! `old`, and the interceptor gives way to one that masks those events. Whatever the operator has got
//! through, finishing the job must leave each event once in the output of `c1` and once in that of `c2`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use flume_wal::agent::{Action, Amendment, Choice, Home, Wiring};
use flume_wal::channel::{Failure, Step};
use flume_wal::event::Batch;
use flume_wal::plan::Registry;
use flume_wal::source::Put;
use harness::Config;
use wal::disk::sim::{Image, SimDisk};
use wal::{LogSpec, Options, Store};

use crate::layout::PICKY;
use crate::simulated;

const ROOT: &str = "/store";
const EVENTS: usize = 12;

const MASKING: &str =
    "type = search_replace\ninterceptors.i.searchPattern = ^1\ninterceptors.i.replaceString = 0";

/// Gives the number of crash points.
pub fn run(seed: u64) -> u64 {
    let mut rng = Rng::with_seed(seed);
    let disk = SimDisk::new(Image::default(), seed);
    feed(&disk, &mut rng);
    disk.machine().history = Some(Vec::new());
    disk.machine().fail_one_in = [0, 0, 40][rng.usize(..3)];
    for _ in 0..4 {
        disk.advance(1000);
        let (action, name) = (
            any_action(&mut rng),
            ["old", "old", "c1", "c2"][rng.usize(..4)],
        );
        let name = if matches!(action, Action::Move { .. }) {
            "old"
        } else {
            name
        };
        // A failure, like a crash, may leave any part of it done.
        let _ = match name {
            name if name != "old" && rng.bool() => amend_live(&disk, name, action, &mut rng),
            name => amend(&disk, name, action),
        };
    }
    let moments = disk.machine().history.take().unwrap();
    let checked = moments
        .into_iter()
        .skip(rng.usize(..3))
        .step_by(3)
        .map(|mut image| {
            if rng.u8(..4) > 0 {
                image.lose_power(&mut rng);
            }
            check(image, &mut rng);
        });
    checked.count() as u64
}

fn config(first: &str, interceptor: &str) -> String {
    let source = format!("type = seq\ninterceptors = i\ninterceptors.i.{interceptor}");
    let sources = Config::new().source("r", &format!("{first} c1"), &source);
    let with = |config: Config, name: &str| {
        let sink = format!(
            "type = file_roll\nsink.directory = /out/{}",
            name.replace("old", "c2")
        );
        config
            .channel(name, "type = file")
            .sink(&format!("k{name}"), name, &sink)
    };
    [first, "c1"].into_iter().fold(sources, with).to_string()
}

fn registry() -> Registry {
    let mut registry = Registry::default();
    registry.interceptors.push(PICKY);
    registry
}

/// Leaves events pending, rejected, claimed and delivered. Now and then they need several rounds to move.
fn feed(disk: &SimDisk, rng: &mut Rng) {
    let mut wiring = simulated::wire(disk, &config("old", "type = picky"), &registry());
    let padding = "x".repeat(if rng.u8(..8) == 0 { 200_000 } else { 1 });
    for number in 0..EVENTS {
        let line = format!("{} {number} {padding}\n", u8::from(rng.u8(..3) == 0));
        let batches = vec![Batch::from_lines(line.into(), 0)];
        wiring.sources[0]
            .1
            .put(Put {
                batches,
                ..Put::default()
            })
            .unwrap();
        while wiring.committers[0].step() == Step::Again {}
        if number < EVENTS / 2 {
            step_some(&mut wiring, rng.usize(..4), rng);
        }
    }
}

fn step_some(wiring: &mut Wiring, steps: usize, rng: &mut Rng) {
    for _ in 0..steps {
        rng.choice(&mut wiring.deliveries)
            .map(|(_, sink)| sink.step());
        wiring.committers[0].step();
    }
}

fn any_action(rng: &mut Rng) -> Action {
    let choice = Choice {
        limit: Some(rng.u64(1..8)),
        ..Choice::default()
    };
    match rng.u8(..7) {
        0 | 1 => Action::Skip {
            choice,
            release: rng.bool(),
        },
        2 => Action::Release(None),
        3 => Action::Purge(Choice {
            reason: Some("skipped".into()),
            ..choice
        }),
        4 => move_on(rng.bool()),
        _ => Action::Requeue {
            choice,
            source: None,
        },
    }
}

fn move_on(release: bool) -> Action {
    Action::Move {
        to: "c2".into(),
        release,
        duplicate: false,
    }
}

/// Opens the store for the later configuration, and for `old` too if it is named.
fn open(disk: &SimDisk, name: &str) -> Result<(Store, Vec<LogSpec>), Failure> {
    let home = Home::at(Path::new(ROOT));
    let mut logs = home.logs(&later_plan());
    let earlier = home.logs(&simulated::plan(
        &config("old", "type = picky"),
        &registry(),
    ));
    logs.extend(
        earlier
            .into_iter()
            .filter(|log| name == "old" && log.name == name),
    );
    Ok((
        Store::open(
            Arc::new(disk.clone()),
            &home.root,
            &logs,
            &Options::default(),
        )?,
        logs,
    ))
}

fn later_plan() -> flume_wal::plan::Plan {
    simulated::plan(&config("c2", MASKING), &registry())
}

/// As on a stopped agent's store.
fn amend(disk: &SimDisk, name: &str, action: Action) -> Result<(), Failure> {
    let (mut store, logs) = open(disk, name)?;
    let log = store.views[logs.iter().position(|log| log.name == name).unwrap()]
        .state()
        .log;
    Amendment { log, action }
        .commit(&mut store, &logs, Some(&later_plan()))
        .map(drop)
}

/// As in a running agent, which stops the sinks if it must.
fn amend_live(disk: &SimDisk, name: &str, action: Action, rng: &mut Rng) -> Result<(), Failure> {
    let (mut store, _) = open(disk, name)?;
    let mut wiring = Wiring::new(
        later_plan(),
        &mut store,
        &(Arc::new(disk.clone()) as _),
        false,
    );
    step_some(&mut wiring, rng.usize(..8), rng);
    let channel = wiring
        .channels
        .iter()
        .find(|own| own.name() == name)
        .unwrap()
        .clone();
    let amendment = Amendment {
        log: channel.view().state().log,
        action,
    };
    if matches!(amendment.action, Action::Release(_))
        && let Some(_awaited) = channel.release(None)
    {
        step_some(&mut wiring, rng.usize(1..12), rng);
        return Ok(());
    }
    if amendment.concerns_sinks() {
        wiring.deliveries.clear();
        let flushed = channel.commit(Vec::new());
        while !flushed.is_done() {
            disk.advance(100);
            wiring.committers[0].step();
        }
    }
    amendment.submit(&channel)?;
    step_some(&mut wiring, rng.usize(1..12), rng);
    Ok(())
}

fn check(image: Image, rng: &mut Rng) {
    let disk = SimDisk::new(image, rng.u64(..));
    disk.advance(60_000);
    amend(&disk, "old", move_on(true)).unwrap();
    for name in ["c1", "c2"] {
        amend(
            &disk,
            name,
            Action::Requeue {
                choice: Choice::default(),
                source: None,
            },
        )
        .unwrap();
    }
    let mut wiring = simulated::wire(&disk, &config("c2", MASKING), &registry());
    for _ in 0..200 {
        disk.advance(100);
        step_some(&mut wiring, 1, rng);
    }
    drop(wiring);

    let (mut purged, mut may_repeat) = (0, 0);
    for view in open(&disk, "old").unwrap().0.views {
        let state = view.state();
        let counters = state.counters;
        assert!(
            state.homes.is_empty() && state.damage.is_empty(),
            "{state:?}"
        );
        assert_eq!(
            state.next,
            counters.delivered + counters.purged + counters.moved
        );
        purged += counters.purged;
        may_repeat += counters.possible_repeats;
    }
    let copies = copies(&disk.machine().image);
    let (missing, repeats) = (
        2 * EVENTS - copies.len(),
        copies.values().sum::<usize>() - copies.len(),
    );
    assert!(
        missing as u64 <= purged,
        "{missing} events are lost, and {purged} were purged"
    );
    assert!(
        repeats as u64 <= may_repeat,
        "{repeats} events repeat, and {may_repeat} are counted"
    );
}

/// How often each event is in each output.
fn copies(image: &Image) -> BTreeMap<(&'static str, usize), usize> {
    let mut copies = BTreeMap::new();
    for name in ["c1", "c2"] {
        for file in image.children(&Path::new("/out").join(name)) {
            let text = image.read(&file).unwrap();
            // A claim that was given up may have left part of a line.
            let lines = text
                .split_inclusive(|&byte| byte == b'\n')
                .filter(|line| line.ends_with(b"x\n") && !line.contains(&0));
            for line in lines.flat_map(str::from_utf8) {
                assert!(!line.starts_with('1'), "an event has got past its mask");
                let number = line
                    .strip_prefix("0 ")
                    .and_then(|rest| rest.split(' ').next()?.parse().ok());
                number
                    .into_iter()
                    .for_each(|number| *copies.entry((name, number)).or_default() += 1);
            }
        }
    }
    copies
}
