//! A sync that fails is not believed, and neither is the next one that succeeds.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::Command;

use harness::{Agent, Flow, Process, Readback, Setup, files_under, wait_until, while_feeding};
use wal::disk::{Disk, Open, OsDisk};

use crate::BINARY;
use crate::loop_disk::LoopDisk;

const OUTAGES: u64 = 4;
const STEP: u64 = 100_000;

/// Shows that the tests below set the trap that they mean to.
#[test]
fn on_a_thin_disk_a_second_sync_reports_success_for_lost_data() {
    let pool = LoopDisk::new(64);
    let disk = LoopDisk::thin(&pool, 32);
    let mut file = File::create(disk.join("file")).unwrap();
    let written = vec![1; 1 << 20];
    pool.fill();
    file.write_all(&written).unwrap();
    assert!(file.sync_data().is_err());
    pool.free_all();
    file.sync_data().unwrap();
    drop(file);
    disk.remount();
    assert!(fs::read(disk.join("file")).unwrap() != written);
}

/// A file system may accept `O_DIRECT`, and read from its cache all the same.
#[test]
fn after_an_uncached_open_even_an_ordinary_read_gives_what_the_device_has() {
    let (disk, cached) = (LoopDisk::new(16), b"what the cache holds");
    let path = disk.join("file");
    fs::write(&path, cached).unwrap();
    disk.remount();
    assert_eq!(fs::read(&path).unwrap(), cached);
    let image = File::options().write(true).open(&disk.image).unwrap();
    for at in memchr::memmem::find_iter(&fs::read(&disk.image).unwrap(), cached) {
        image.write_all_at(b"not!", at as u64).unwrap();
    }
    let file = OsDisk.open(&path, Open::Uncached).unwrap();
    assert_eq!(file.read(0, 4).unwrap(), "not!");
    assert!(fs::read(&path).unwrap().starts_with(b"not!"));
}

/// Sends events through outages of `pool`, each of which lasts until the agent has noticed it.
/// It gets over half of them by itself, and over the others after a kill.
fn send_through_outages(flow: &mut Flow, pool: &LoopDisk, wait: fn(&mut Flow, u64)) -> u64 {
    let complaints = |agent: &Agent| agent.log().matches("cannot sync").count();
    flow.input.append(0..STEP);
    for outage in 0..OUTAGES {
        let sent = (outage + 1) * STEP;
        // A new process each time, as a repeated error is not logged at once.
        flow.agent.start();
        wait(flow, sent);
        let before = complaints(&flow.agent);
        pool.fill();
        flow.input.append(sent..sent + STEP);
        flow.agent
            .wait_until("a sync fails", |agent| complaints(agent) > before);
        if outage % 2 == 0 {
            flow.agent.kill();
            pool.free_all();
            // Where a write-back failed, ext4 may now refuse all reads.
            flow.agent.start();
        } else {
            pool.free_all();
        }
        wait(flow, sent + STEP);
        flow.agent.terminate();
    }
    (OUTAGES + 1) * STEP
}

#[test]
fn what_the_log_failed_to_sync_is_written_afresh() {
    let pool = LoopDisk::new(600);
    let disk = LoopDisk::thin(&pool, 512);
    let mut flow = Flow::new(
        BINARY,
        Setup {
            store_disk: Some(&disk),
            ..Setup::default()
        },
    );
    flow.output().block();
    let sent = send_through_outages(&mut flow, &pool, Flow::wait_until_accepted);

    // Now the events are only on the device, or nowhere.
    fs::remove_file(flow.input.path()).unwrap();
    disk.remount();
    flow.output().unblock();
    flow.agent.drain();
    flow.assert_exact(sent);
}

#[test]
fn what_the_sink_failed_to_sync_is_written_afresh() {
    let pool = LoopDisk::new(160);
    let disk = LoopDisk::thin(&pool, 128);
    let mut flow = Flow::new(
        BINARY,
        Setup {
            output_disk: Some(&disk),
            ..Setup::default()
        },
    );
    let sent = send_through_outages(&mut flow, &pool, Flow::wait_until_delivered);
    disk.remount();
    flow.assert_exact(sent);
}

#[test]
fn syncs_that_fail_now_and_then_cost_nothing_in_a_fan_out() {
    let channels = &["type = file", "type = memory"];
    let mut flow = Flow::new(
        BINARY,
        Setup {
            channels,
            ..Setup::default()
        },
    );
    let trace = flow.dir.join("trace");
    flow.agent.wrap(&[
        "strace",
        "--daemonize",
        "--follow-forks",
        "--decode-fds=path",
        "--failed-only",
        &format!("--output={}", trace.display()),
        "--trace=fdatasync",
        // Counted for each thread.
        "--inject=fdatasync:error=EIO:when=20+23",
    ]);
    let failures = |place: &str| {
        fs::read_to_string(&trace)
            .unwrap_or_default()
            .matches(place)
            .count()
    };
    let agent = &mut flow.agent;
    let sent = while_feeding(&mut flow.input, || {
        agent.start();
        agent.wait_until("syncs have failed everywhere", |_| {
            ["/in/", ".seg>", "/out1/", "/out2/"]
                .into_iter()
                .all(|place| failures(place) >= 5)
        });
    });
    flow.finish(sent);
}

#[test]
fn a_reload_does_not_wait_for_an_optional_channel_that_it_leaves_alone() {
    let channels = &["type = file", "type = file"];
    let mut flow = Flow::new(
        BINARY,
        Setup {
            channels,
            ..Setup::default()
        },
    );
    let config = fs::read_to_string(flow.agent.config_file()).unwrap()
        + "a1.sources.r1.selector.optional = c2\n";
    flow.agent.configure(&config);
    flow.agent.start_with(&["--no-reload-conf"]);
    flow.input.append(0..10);
    flow.wait_until_delivered(10);

    let (log, messages) = (
        flow.agent.data_dir().join("channels/c2"),
        flow.dir.join("strace.stderr"),
    );
    let mut strace = Command::new("strace");
    strace.args(["--follow-forks", "--inject=fsync,fdatasync:error=EIO"]);
    for path in files_under(&log).into_iter().chain([log]) {
        strace.arg("--trace-path").arg(path);
    }
    strace.arg(format!("--attach={}", flow.agent.process().id()));
    let _tracer = Process::spawn(strace.stderr(File::create(&messages).unwrap())).unwrap();
    wait_until("strace is attached", || {
        fs::read_to_string(&messages).unwrap().contains("attached")
    });
    flow.input.append(10..20);
    flow.agent.wait_until_logged("channel \"c2\" cannot commit");

    flow.agent
        .configure(&(config + "a1.sinks.k1.sink.rollInterval = 99\n"));
    assert_eq!(flow.agent.run("reload", &[]).code, Some(0));
    flow.input.append(20..30);
    flow.agent.wait_until_delivered("c1", 30);
    flow.output().tally(30).assert_exact();
}
