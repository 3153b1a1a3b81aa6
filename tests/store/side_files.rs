//! Only the log is the truth: no other file can cost an event or cause a repeat.

use std::fs;
use std::path::{Path, PathBuf};

use harness::{Flow, files_under};

use crate::{flow, segments};

const STEP: u64 = 1000;

/// Every file of the agent but the segments.
fn side_files(flow: &Flow) -> Vec<PathBuf> {
    let segments = segments(flow);
    let mut files = files_under(flow.agent.data_dir());
    files.retain(|file| !segments.contains(file));
    files.extend(Some(flow.input.position_file()).filter(|file| file.exists()));
    files
}

/// Leaves `STEP` more events queued, in an agent that stopped cleanly and so wrote a checkpoint.
fn queue_more(flow: &mut Flow, sent: &mut u64) {
    flow.input.append(*sent..*sent + STEP);
    *sent += STEP;
    flow.output().block();
    flow.agent.start();
    flow.wait_until_accepted(*sent);
    flow.agent.terminate();
    flow.output().unblock();
}

fn survives(harm: impl Fn(&Path)) {
    let (mut flow, mut sent) = (flow(), 0);
    for turn in 0.. {
        queue_more(&mut flow, &mut sent);
        let files = side_files(&flow);
        let checkpoints = flow.agent.data_dir().join("checkpoints");
        assert!(files.iter().any(|file| file.starts_with(&checkpoints)));
        // One at a time, and in the end all at once.
        let victims = files.get(turn..=turn).unwrap_or(&files);
        println!("harming {victims:?}");
        victims.iter().for_each(|file| harm(file));
        flow.agent.drain();
        flow.assert_exact(sent);
        if turn >= files.len() {
            break;
        }
    }
}

#[test]
fn deleting_any_of_them_costs_nothing() {
    survives(|file| fs::remove_file(file).unwrap());
}

#[test]
fn emptying_any_of_them_costs_nothing() {
    survives(|file| fs::write(file, "").unwrap());
}

#[test]
fn filling_any_of_them_with_zeros_costs_nothing() {
    survives(|file| fs::write(file, vec![0; fs::read(file).unwrap().len()]).unwrap());
}

#[test]
fn garbling_any_of_them_costs_nothing() {
    survives(|file| {
        let (mut bytes, mut rng) = (fs::read(file).unwrap(), harness::rng());
        bytes
            .iter_mut()
            .step_by(37)
            .for_each(|byte| *byte ^= rng.u8(..));
        fs::write(file, bytes).unwrap();
    });
}

#[test]
fn an_old_checkpoint_does_not_turn_back_the_clock() {
    let (mut flow, mut sent) = (flow(), 0);
    queue_more(&mut flow, &mut sent);
    let checkpoints = flow.agent.data_dir().join("checkpoints");
    let old = harness::contents(&checkpoints);
    for _ in 0..3 {
        queue_more(&mut flow, &mut sent);
        flow.agent.drain();
        fs::remove_dir_all(&checkpoints).unwrap();
        for (file, bytes) in &old {
            let file = checkpoints.join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, bytes).unwrap();
        }
        flow.agent.drain();
        flow.assert_exact(sent);
    }
}
