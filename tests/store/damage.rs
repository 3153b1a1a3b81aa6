//! Damage to the log costs only what it hit, is reported, and never stops the rest.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use harness::{Faults, Flow, Readback, Tally, contents, event};

use crate::{flow_with_backlog, log_dir, segments};

const EVENTS: u64 = 200_000;
/// A frame holds about a megabyte.
const FRAME_BYTES: usize = 1_100_000;

/// The segment that holds event `number`, and where.
fn locate(flow: &Flow, number: u64) -> (PathBuf, usize) {
    let body = event::body(number);
    let find = |segment: PathBuf| {
        let at = memchr::memmem::find(&fs::read(&segment).unwrap(), &body)?;
        Some((segment, at))
    };
    segments(flow)
        .into_iter()
        .find_map(find)
        .expect("the event is in the log")
}

/// Returns the segment.
fn flip_a_bit_in(flow: &Flow, number: u64) -> PathBuf {
    let (segment, at) = locate(flow, number);
    let file = fs::File::options().write(true).open(&segment).unwrap();
    file.write_all_at(&[event::body(number)[0] ^ 1], at as u64)
        .unwrap();
    segment
}

fn stopped_with_backlog() -> Flow {
    let mut flow = flow_with_backlog(EVENTS);
    flow.agent.terminate();
    flow.output().unblock();
    flow
}

/// Checks that the only fault is one missing run around `victim`, and returns that run.
fn only_gap(tally: &Tally, victim: u64) -> Range<u64> {
    let [gap] = &tally.gaps()[..] else {
        panic!("{tally}")
    };
    assert!(gap.contains(&victim), "{tally}");
    let lost = gap.end - gap.start;
    assert_eq!(
        tally.faults(),
        Faults {
            lost,
            ..Faults::default()
        }
    );
    gap.clone()
}

/// Checks that the output lacks one run around `victim`, and that the books say so.
fn assert_one_gap(flow: &Flow, sent: u64, victim: u64) -> Range<u64> {
    let gap = only_gap(&flow.output().tally(sent), victim);
    let channel = flow.channel();
    channel.assert_balanced();
    assert_eq!(
        (channel.books.accepted_events, channel.books.lost_events),
        (sent, gap.end - gap.start)
    );
    gap
}

#[test]
fn a_flipped_bit_costs_one_frame_and_is_set_aside_and_reported() {
    let mut flow = stopped_with_backlog();
    let segment = flip_a_bit_in(&flow, EVENTS / 4);
    let damaged = fs::read(&segment).unwrap();

    flow.agent.drain();
    flow.input.append(EVENTS..EVENTS + 10);
    flow.agent.drain();
    let gap = assert_one_gap(&flow, EVENTS + 10, EVENTS / 4);
    assert!(event::lines(gap).len() <= FRAME_BYTES);

    let name = segment.file_stem().unwrap().to_str().unwrap();
    assert!(
        flow.agent.log().contains(name),
        "the log does not name {name}"
    );
    assert_eq!(flow.channel().status, "damaged");
    assert_eq!(flow.agent.run("inspect", &[]).code, Some(1));
    assert!(
        contents(&log_dir(&flow))
            .values()
            .any(|kept| *kept == damaged)
    );
}

#[test]
fn a_flipped_bit_in_the_last_commit_before_a_stop_is_not_taken_for_a_torn_write() {
    let mut flow = stopped_with_backlog();
    flip_a_bit_in(&flow, EVENTS - 1);
    flow.input.append(EVENTS..EVENTS + 10);
    flow.agent.drain();
    assert_one_gap(&flow, EVENTS + 10, EVENTS - 1);
}

#[test]
fn a_removed_segment_is_reported_and_the_rest_is_delivered() {
    let mut flow = stopped_with_backlog();
    let (segment, _) = locate(&flow, EVENTS / 4);
    let removed = fs::read(&segment).unwrap();
    fs::remove_file(&segment).unwrap();
    assert_eq!(flow.agent.run("verify", &[]).code, Some(1));

    flow.agent.drain();
    let gap = assert_one_gap(&flow, EVENTS, EVENTS / 4);
    for edge in [gap.start, gap.end - 1] {
        assert!(memchr::memmem::find(&removed, &event::body(edge)).is_some());
    }
    assert_eq!(flow.channel().status, "damaged");
}

/// The removal of a segment is not recorded, and a power cut can undo it.
#[test]
fn a_drained_segment_may_be_gone_at_a_kill_and_may_come_back() {
    let mut flow = flow_with_backlog(EVENTS);
    let (drained, _) = locate(&flow, EVENTS / 4);
    let old_content = fs::read(&drained).unwrap();
    flow.output().unblock();
    flow.agent
        .wait_until("the segment is freed", |_| !drained.exists());
    flow.agent.kill();
    flow.agent.drain();
    flow.assert_exact(EVENTS);

    fs::write(&drained, old_content).unwrap();
    flow.input.append(EVENTS..EVENTS + 10);
    flow.agent.drain();
    flow.assert_exact(EVENTS + 10);
    assert!(!drained.exists());
    assert_eq!(flow.agent.run("verify", &[]).code, Some(0));
}

#[test]
fn verify_finds_a_flipped_bit_and_changes_nothing() {
    let flow = stopped_with_backlog();
    assert_eq!(flow.agent.run("verify", &[]).code, Some(0));
    let segment = flip_a_bit_in(&flow, EVENTS / 4);
    let before = contents(flow.agent.data_dir());

    let verify = flow.agent.run("verify", &[]);
    assert_eq!(verify.code, Some(1));
    let name = segment.file_name().unwrap().to_str().unwrap();
    assert!(verify.stdout.contains(name), "{verify:?}");
    assert!(contents(flow.agent.data_dir()) == before);
}

#[test]
fn repair_books_the_loss_and_leaves_a_sound_store() {
    let mut flow = stopped_with_backlog();
    flip_a_bit_in(&flow, EVENTS / 4);

    let repair = flow.agent.run("repair", &[]);
    assert_eq!(repair.code, Some(0), "{repair:?}");
    assert_eq!(flow.agent.run("verify", &[]).code, Some(0));
    assert!(flow.channel().books.lost_events > 0);

    flow.agent.drain();
    assert_one_gap(&flow, EVENTS, EVENTS / 4);
    assert_eq!(flow.agent.run("inspect", &[]).code, Some(0));
}

#[test]
fn dump_prints_what_is_pending_and_names_what_is_damaged() {
    let flow = stopped_with_backlog();
    let dump = flow.agent.run("dump", &[]);
    assert_eq!(dump.code, Some(0));
    assert!(dump.stdout.as_bytes() == event::lines(0..EVENTS));

    let segment = flip_a_bit_in(&flow, EVENTS / 4);
    let before = contents(flow.agent.data_dir());
    let dump = flow.agent.run("dump", &[]);
    assert_eq!(dump.code, Some(1));
    assert!(
        dump.stderr
            .contains(segment.file_name().unwrap().to_str().unwrap()),
        "{}",
        dump.stderr
    );
    let mut tally = Tally::new(EVENTS);
    dump.stdout
        .lines()
        .for_each(|line| tally.record(line.as_bytes()));
    assert!(event::lines(only_gap(&tally, EVENTS / 4)).len() <= FRAME_BYTES);
    assert!(contents(flow.agent.data_dir()) == before);
}

#[test]
fn repair_works_through_a_running_agent() {
    let mut flow = flow_with_backlog(EVENTS);
    flow.agent.terminate();
    flip_a_bit_in(&flow, EVENTS / 4 * 3);
    flow.input.append(EVENTS..EVENTS + 10);
    flow.agent.start();
    flow.wait_until_accepted(EVENTS + 10);

    assert_eq!(flow.agent.run("verify", &[]).code, Some(1));
    let repair = flow.agent.run("repair", &[]);
    assert_eq!(repair.code, Some(0), "{repair:?}");
    assert_eq!(flow.agent.run("verify", &[]).code, Some(0));

    flow.output().unblock();
    flow.wait_until_delivered(EVENTS + 10 - flow.channel().books.lost_events);
    flow.agent.terminate();
    assert_one_gap(&flow, EVENTS + 10, EVENTS / 4 * 3);
}
