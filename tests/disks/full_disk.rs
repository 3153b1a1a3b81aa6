//! A full disk pauses the flow, and it resumes unaided when there is room.

use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::Duration;

use harness::{Agent, Flow, Readback, Setup, event};

use crate::BINARY;
use crate::loop_disk::LoopDisk;

const DISK_MEGABYTES: u64 = 96;

fn flow_with_store_on(disk: &LoopDisk) -> Flow {
    Flow::new(
        BINARY,
        Setup {
            store_disk: Some(disk),
            ..Setup::default()
        },
    )
}

/// Restarts a running agent whose sink is down, by turns with SIGKILL and SIGTERM.
fn restart_repeatedly(flow: &mut Flow, mut between: impl FnMut()) {
    let out = flow.output().dir().display().to_string();
    let complaints = |agent: &Agent| agent.log().matches(&out).count();
    for restart in 0..20 {
        if restart % 4 == 3 {
            flow.agent.terminate();
        } else {
            flow.agent.kill();
        }
        between();
        let before = complaints(&flow.agent);
        flow.agent.start();
        flow.agent
            .wait_until("it tries its sink", |agent| complaints(agent) > before);
        flow.channel().assert_balanced();
    }
}

#[test]
fn a_store_that_fills_its_own_disk_restarts_drains_and_resumes() {
    const EVENTS: u64 = 1_500_000;
    let disk = LoopDisk::new(DISK_MEGABYTES);
    let room = disk.free_bytes();
    let mut flow = flow_with_store_on(&disk);
    flow.input.append(0..EVENTS);
    flow.output().block();

    flow.agent.start();
    assert!(flow.wait_until_intake_pauses() < EVENTS);
    assert!(disk.free_bytes() < room / 4, "it paused with room to spare");
    restart_repeatedly(&mut flow, || {});

    flow.output().unblock();
    flow.wait_until_delivered(EVENTS);
    flow.agent
        .wait_until("space comes back", |_| disk.free_bytes() > room / 2);
    flow.finish(EVENTS);
}

#[test]
fn a_backlog_drains_from_a_disk_that_another_program_keeps_full() {
    const QUEUED: u64 = 300_000;
    const EVENTS: u64 = 1_000_000;
    let disk = LoopDisk::new(DISK_MEGABYTES);
    let mut flow = flow_with_store_on(&disk);
    flow.input.append(0..QUEUED);
    flow.output().block();
    flow.agent.start();
    flow.wait_until_accepted(QUEUED);

    disk.fill();
    flow.input.append(QUEUED..EVENTS);
    assert!(flow.wait_until_intake_pauses() < EVENTS);
    restart_repeatedly(&mut flow, || disk.fill());

    flow.output().unblock();
    flow.wait_until_delivered(QUEUED);
    disk.free_all();
    flow.finish(EVENTS);
}

/// With no backlog, the agent has nothing of its own to free.
#[test]
fn intake_resumes_when_another_program_gives_the_space_back() {
    const EVENTS: u64 = 300_000;
    let disk = LoopDisk::new(DISK_MEGABYTES);
    let mut flow = flow_with_store_on(&disk);
    flow.input.append(0..10);
    flow.agent.start();
    flow.wait_until_delivered(10);

    disk.fill();
    flow.input.append(10..EVENTS);
    assert!(flow.wait_until_intake_pauses() < EVENTS);
    flow.agent.kill();
    disk.fill();
    flow.agent.start();
    assert!(flow.wait_until_intake_pauses() < EVENTS);

    disk.free_all();
    flow.finish(EVENTS);
}

#[test]
fn a_sink_disk_that_fills_mid_line_leaves_no_half_line_and_no_repeat() {
    const EVENTS: u64 = 200_000;
    let disk = LoopDisk::new(DISK_MEGABYTES);
    let mut flow = Flow::new(
        BINARY,
        Setup {
            output_disk: Some(&disk),
            sink: "sink.rollInterval = 1",
            ..Setup::default()
        },
    );
    flow.input.append(0..EVENTS);
    let complaints = |agent: &Agent| agent.log().matches("No space left on device").count();
    disk.fill();

    for _ in 0..5 {
        disk.free(1 << 20);
        let before = complaints(&flow.agent);
        flow.agent.start();
        flow.agent
            .wait_until("the disk is full", |agent| complaints(agent) > before);
        flow.agent.kill();
    }

    // Each kill may have come before the first write.
    disk.free(2 << 20);
    flow.agent.start();
    flow.agent
        .wait_until("some is written", |_| flow.outputs[0].progress() > 0);
    assert!(flow.output().progress() < event::lines(0..EVENTS).len() as u64);
    // A roll falls due while the disk is still full.
    thread::sleep(Duration::from_millis(1500));
    disk.free_all();
    flow.finish(EVENTS);
    for path in flow.output().files() {
        let file = path.metadata().unwrap();
        assert!(
            file.blocks() * 512 < file.len() + (64 << 10),
            "{path:?} holds on to space"
        );
    }
}

#[test]
fn a_sink_that_runs_as_root_uses_the_blocks_that_are_kept_for_root() {
    let disk = LoopDisk::reserving(20, 32);
    let mut flow = Flow::new(
        BINARY,
        Setup {
            output_disk: Some(&disk),
            ..Setup::default()
        },
    );
    disk.fill();
    disk.free(2 << 20);
    assert_eq!(disk.free_bytes(), 0);
    flow.input.append(0..100);
    flow.agent.start();
    flow.finish(100);
}
