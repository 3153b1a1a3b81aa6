//! Each command, on a store with a backlog of the usual size and of ten times that.

use std::fs;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use harness::{Agent, Config, Port, Readback, RolledFiles};

use crate::input;
use crate::shipper::{Site, binary};
use crate::table::{Table, megabytes};
use crate::throughput::{dd, level_the_ground};

/// In this order, each finds the store as it needs it. The agent is not running.
const OFFLINE: [&str; 15] = [
    "check",
    "inspect",
    "offsets",
    "verify",
    "dump",
    "dump --json",
    "repair",
    "release --channel c1",
    "skip --channel c1 --all",
    "dump --dead-letters",
    "requeue --channel c1",
    "move --channel c1 --to c2",
    "skip --channel c2 --limit 1000",
    "purge --channel c2 --all",
    "try --source r1",
];

type Timings = Vec<(String, Duration, u64)>;

pub fn run(dir: &Path, lines: u64) -> io::Result<Table> {
    let (usual, large) = (measure(dir, lines)?, measure(dir, 10 * lines)?);
    let title = format!("Commands: a backlog or an input of {lines} lines, and of ten times that");
    let mut table = Table::new(title, &["", "ms", "Peak MB", "At 10×: ms", "Peak MB"]);
    let millis = |wall: Duration| format!("{:.0}", wall.as_secs_f64() * 1e3);
    for ((name, wall, peak), (_, large_wall, large_peak)) in usual.into_iter().zip(large) {
        table.push(vec![
            name,
            millis(wall),
            megabytes(peak),
            millis(large_wall),
            megabytes(large_peak),
        ]);
    }
    Ok(table)
}

fn measure(dir: &Path, lines: u64) -> io::Result<Timings> {
    let (site, port) = (Site::new(dir)?, Port::free());
    input::append(&site.input, 0..lines)?;
    let bytes = fs::metadata(&site.input)?.len();
    let output = RolledFiles::new(&site.output);
    let channel = format!(
        "type = file\nmaxBytes = {}\ndeadLetterCapacity = {lines}",
        4 * bytes + (1 << 30)
    );
    let config = Config::new()
        .source(
            "r1",
            "c1",
            &site.taildir("interceptors = i\ninterceptors.i.type = timestamp"),
        )
        .source("r2", "c2", &port.source("avro"))
        .channel("c1", &channel)
        .channel("c2", &channel);
    let mut agent = Agent::new(binary(), &site.state, &config);
    agent.drain();

    let mut timings = Timings::new();
    let mut time = |name: &str, command: &mut Command, expected: &[i32]| {
        level_the_ground(dir, 2 * bytes)?;
        let began = Instant::now();
        let exit =
            harness::Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()))?.wait();
        timings.push((name.to_owned(), began.elapsed(), exit.peak_rss_bytes));
        assert!(
            exit.status
                .code()
                .is_some_and(|code| expected.contains(&code)),
            "{name}: {}",
            exit.status
        );
        io::Result::Ok(())
    };
    let (file, store) = (agent.config_file(), agent.data_dir().to_owned());
    // The input is for `try`.
    let command = |words: &str| {
        let mut command = Command::new("sh");
        command
            .args(["-c", "exec \"$@\" <\"$0\""])
            .arg(&site.input)
            .arg(binary());
        command
            .args(words.split(' '))
            .arg("-f")
            .arg(&file)
            .arg("--data-dir")
            .arg(&store);
        command
    };
    let copy = site.state.join("copy");
    time(
        "floor: one synced copy",
        Command::new("env").args(dd(&site.input, &copy)),
        &[0],
    )?;
    fs::remove_file(copy)?;
    time("`version`", Command::new(binary()).arg("version"), &[0])?;
    time(
        "`completions`",
        Command::new(binary()).args(["completions", "bash"]),
        &[0],
    )?;
    time(
        "`man`",
        Command::new(binary())
            .arg("man")
            .arg(site.state.join("man")),
        &[0],
    )?;
    for words in OFFLINE {
        // A backlog with no sink is a finding.
        let expected: &[_] = if words == "inspect" { &[0, 1] } else { &[0] };
        time(
            &format!(
                "`{}`",
                words
                    .replace(" --channel c1", "")
                    .replace(" --channel c2", "")
            ),
            &mut command(words),
            expected,
        )?;
    }
    assert_eq!(agent.inspect().channel("c2").pending_events, lines - 1000);

    agent.start_listening();
    time("`inspect`, running", &mut command("inspect"), &[0, 1])?;
    time("`reload`", &mut command("reload"), &[0])?;
    let mut client = Command::new(binary());
    client.args([
        "avro-client",
        "-H",
        "127.0.0.1",
        "-p",
        &port.to_string(),
        "-F",
    ]);
    time("`avro-client`", client.arg(&site.input), &[0])?;
    agent.terminate();

    let config = config
        .sink("k2", "c2", &output.properties())
        .sink("k1", "c1", "type = null");
    agent.configure(&config);
    time(
        "`handback`, which drains twice the backlog",
        &mut command("handback"),
        &[0],
    )?;
    assert!(output.progress() > bytes);
    Ok(timings)
}
