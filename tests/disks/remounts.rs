//! A volume of logs that comes back with the same inodes under another device number.

use std::fs;
use std::os::unix::fs::MetadataExt;

use harness::{Agent, Config, Readback, RolledFiles, Scratch, TailedFile};

use crate::BINARY;
use crate::loop_disk::LoopDisk;

#[test]
fn a_log_that_comes_back_under_another_device_number_is_not_sent_again() {
    let (disk, dir) = (LoopDisk::new(32), Scratch::new());
    let mut log = TailedFile::create(disk.join("app.log"));
    let output = RolledFiles::new(dir.join("out"));
    // An open file would keep the volume from being unmounted.
    let source = format!("{}idleTimeout = 0\nmaxBackoffSleep = 50", log.properties());
    let source = source.replace(
        log.position_file().to_str().unwrap(),
        dir.join("p").to_str().unwrap(),
    );
    let config = Config::new()
        .source("r1", "c1", &source)
        .channel("c1", "type = file")
        .sink("k1", "c1", &output.properties());
    let mut agent = Agent::new(BINARY, &dir, &config);
    agent.start();
    let mut sent = 0;
    for (killed, rotated) in [(false, false), (true, false), (false, true), (true, true)] {
        log.append(sent..sent + 10);
        agent.wait_until("the lines are delivered", |_| output.count() >= sent + 10);
        if killed {
            agent.kill();
        }
        let before = log.path().metadata().unwrap();
        disk.remount_on_another_device();
        let after = log.path().metadata().unwrap();
        assert!(before.ino() == after.ino() && before.dev() != after.dev());
        log.append(sent + 10..sent + 20);
        sent += 20;
        if rotated {
            fs::rename(log.path(), disk.join(format!("app.log-20270102.{sent}"))).unwrap();
            log = TailedFile::create(log.path());
        }
        if killed {
            agent.start();
        }
    }
    agent.wait_until("all is delivered", |_| output.count() >= sent);
    agent.terminate();
    agent.drain();
    output.tally(sent).assert_exact();
}
