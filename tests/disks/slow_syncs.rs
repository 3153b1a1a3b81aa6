//! A disk whose every sync takes long, as `strace` makes it.

use std::fs;

use harness::{Flow, Setup};

use crate::BINARY;

#[test]
fn a_slow_sync_covers_more() {
    let mut flow = Flow::new(BINARY, Setup::default());
    let trace = flow.dir.join("trace");
    let mut sent = 0;
    while fs::metadata(flow.input.path()).unwrap().len() < 150 << 20 {
        flow.input.append(sent..sent + 100_000);
        sent += 100_000;
    }
    flow.agent.wrap(&[
        "strace",
        "--follow-forks",
        "--seccomp-bpf",
        "--decode-fds=path",
        &format!("--output={}", trace.display()),
        "--trace=fsync,fdatasync,fallocate",
        "--inject=fsync,fdatasync:delay_exit=50ms",
    ]);
    flow.agent.drain();
    flow.assert_exact(sent);

    // An output takes the space for each claim at once, and on a fast disk no claim is over 9 MiB.
    let trace = fs::read_to_string(trace).unwrap();
    let claims = trace
        .lines()
        .filter(|line| line.contains("FALLOC_FL_KEEP_SIZE"));
    let bytes = |line: &str| {
        line.rsplit(", ")
            .next()?
            .split([')', ' '])
            .next()?
            .parse::<u64>()
            .ok()
    };
    let largest = claims.filter_map(bytes).max();
    assert!(largest > Some(10 << 20), "{largest:?}");
}
