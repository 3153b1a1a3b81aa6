//! Reads the files of Flume's file channel, which the input holds with `|||` between them.

#![no_main]

use flume_wal::channel::FlumeDirs;
use flume_wal::takeover::FlumeChannel;

const FILES: [&str; 6] = [
    "log-1",
    "log-1.meta",
    "log-2",
    "checkpoint.meta",
    "inflighttakes",
    "checkpoint",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let dir = std::env::temp_dir().join(format!("flume-wal-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(&dir).unwrap();
    let mut rest = input;
    for name in FILES {
        let end = rest
            .windows(3)
            .position(|it| it == b"|||")
            .unwrap_or(rest.len());
        std::fs::write(dir.join(name), &rest[..end]).unwrap();
        rest = rest.get(end + 3..).unwrap_or_default();
    }
    let dirs = FlumeDirs {
        data: vec![dir.clone()],
        checkpoint: dir.clone(),
    };
    let _ = FlumeChannel::at(dirs).preview();
    std::fs::remove_dir_all(dir).unwrap();
});
