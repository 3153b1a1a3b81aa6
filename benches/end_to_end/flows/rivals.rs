//! The peers' turns at a flow, each with its queue in memory and tuned for speed. None syncs.
//!
//! A peer is timed until its output last grew, and is stopped after [`LIMIT`]. If it has not finished
//! by then, its time is what the whole would take at its speed so far. Flume's start is not counted.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use harness::{Process, files_under, holds_within};

use super::flow::{Lanes, Rival, Sink, Source};
use super::ours::Output;
use super::sockets::{self, queued_bytes};
use super::steps::RIVAL_PARSERS;
use super::trial::{Trial, Tuning};
use crate::input::{self, Shape};
use crate::peers::{self, Peer};

const LIMIT: Duration = Duration::from_secs(4);
/// A peer has stopped if it is this long without progress.
const SILENCE: Duration = Duration::from_millis(700);
const START: Duration = Duration::from_secs(20);

/// The edge, and the collector if there is one.
type Commands = (Command, Option<Command>);

pub fn flume(trial: &Trial, whole: Output) -> io::Result<Option<Duration>> {
    if !trial.flow.suits_flume || trial.bench.peers.program(Peer::Flume).is_none() {
        return Ok(None);
    }
    let batch = ((2 << 20) / trial.flow.shape.line_bytes()).min(10_000);
    let is_generated = matches!(trial.flow.source, Source::Generated(..));
    let batches = [
        "sink.batchSize",
        "hdfs.batchSize",
        "batch-size",
        "flumeBatchSize",
    ];
    let mut tuning = Tuning {
        source: format!(
            "batchSize = {}\nreadBufferSize = 65536",
            if is_generated { 1000 } else { batch }
        ),
        channel: format!(
            "type = memory\ncapacity = {}\ntransactionCapacity = {}\nkeep-alive = 30",
            (10 * batch).max(1000),
            batch.max(1000)
        ),
        // A sink waits for its batch to fill, so a slow source gets a small one.
        sink: batches
            .map(|key| format!("{key} = {}\n", batch.min(trial.lines / 100)))
            .concat()
            + "hdfs.minBlockReplicas = 1\nsink.rollInterval = 0\nrollback.200 = false\nbackoff.200 = false",
    };
    if trial
        .flow
        .hop
        .is_some_and(|hop| hop.settings.contains("ssl"))
    {
        let store = trial.pem.with_extension("p12");
        let mut openssl = Command::new("openssl");
        openssl
            .args(["pkcs12", "-export", "-passout", "pass:secret", "-in"])
            .arg(&trial.pem);
        trial.run(openssl.arg("-out").arg(&store))?;
        tuning.source += &format!(
            "\nkeystore = {}\nkeystore-type = PKCS12\nkeystore-password = secret",
            store.display()
        );
        tuning.sink += "\ntrust-all-certs = true";
    }
    let classpath = trial.bench.classpath()?;
    let command = |name, config: harness::Config| {
        let file = write(trial, name, &config.to_string())?;
        io::Result::Ok(peers::flume_command(&classpath, "2g", &file))
    };
    let collector = trial
        .collector_config(&tuning)?
        .map(|config| command("collector", config));
    let commands = (
        command("edge", trial.edge(&tuning, true)?)?,
        collector.transpose()?,
    );
    time(trial, commands, whole, true)
}

/// With the peer's name.
pub fn other(trial: &Trial, whole: Output) -> io::Result<Option<(&'static str, Duration)>> {
    let peers = trial.bench.peers;
    let (name, commands) = match (
        trial.flow.rival,
        peers.program(Peer::FluentBitMemory),
        peers.program(Peer::Rsyslog),
    ) {
        (Rival::FluentBit(filters), Some(program), _) => {
            ("Fluent Bit", fluent_bit(trial, &program, filters)?)
        }
        (Rival::Rsyslog(module), _, Some(program)) => {
            ("rsyslog", (rsyslog(trial, &program, module)?, None))
        }
        _ => return Ok(None),
    };
    Ok(time(trial, commands, whole, false)?.map(|wall| (name, wall)))
}

fn fluent_bit(trial: &Trial, program: &Path, filters: &str) -> io::Result<Commands> {
    let flow = trial.flow;
    let parsers = write(trial, "parsers", &peers::indented(RIVAL_PARSERS))?;
    let command = |name, sections: String| {
        let service = format!(
            "[SERVICE]\nflush 0.05\nparsers_file {}\n",
            parsers.display()
        );
        let mut command = Command::new(program);
        command.arg("-c").arg(write(
            trial,
            name,
            &peers::indented(&(service + &sections)),
        )?);
        io::Result::Ok(command)
    };
    let lanes = 0..flow.channels();
    let inputs: String = match flow.lanes {
        Lanes::Apart(_) => lanes
            .clone()
            .map(|lane| fluent_bit_input(trial, lane))
            .collect(),
        _ => fluent_bit_input(trial, 0),
    };
    let outputs = lanes
        .map(|lane| fluent_bit_output(trial, lane))
        .collect::<String>();
    let filters = match filters {
        all if !all.is_empty() && !all.contains("match ") => format!("{all}\nmatch *\n"),
        _ => format!("{filters}\n"),
    };
    let Some(hop) = flow.hop else {
        return Ok((command("edge", inputs + &filters + &outputs)?, None));
    };
    let packing = if hop.settings.contains("deflate") {
        "compress gzip"
    } else {
        ""
    };
    let forward = format!(
        "[OUTPUT]\nname forward\nmatch *\nhost 127.0.0.1\nport {}\n{packing}\n",
        trial.collector()
    );
    let listen = format!(
        "[INPUT]\nname forward\nlisten 127.0.0.1\nport {}\nbuffer_max_size 64M\n",
        trial.port
    );
    Ok((
        command("edge", inputs + &filters + &forward)?,
        Some(command("collector", listen + &outputs)?),
    ))
}

fn fluent_bit_input(trial: &Trial, lane: u64) -> String {
    let flow = trial.flow;
    let listen = format!("listen 127.0.0.1\nport {}", trial.port);
    let input = match flow.source {
        Source::Network("http", _) => format!("name http\n{listen}\nbuffer_chunk_size 1M"),
        Source::Network(..) => {
            format!("name tcp\n{listen}\nformat none\nchunk_size 1024\nbuffer_size 2048")
        }
        Source::Command => format!(
            "name exec\ncommand cat {}\noneshot on",
            trial.input.display()
        ),
        _ => {
            let name = if flow.lanes == Lanes::One {
                "*.log".into()
            } else {
                format!("{lane}.log")
            };
            let buffer = if flow.files() > 100 { "128k" } else { "1M" };
            let reading = match (flow.shape, flow.wrapping.0) {
                (Shape::Traces, _) => "multiline.parser java",
                (_, "cri") => "multiline.parser cri",
                _ if flow.steps.contains("byteOffsetHeader") => "offset_key byteoffset",
                _ => "",
            };
            format!(
                "{}\n{reading}",
                peers::fluent_bit_tail(&trial.input.with_file_name(name), buffer)
            )
        }
    };
    format!("[INPUT]\n{input}\ntag c{lane}\n")
}

fn fluent_bit_output(trial: &Trial, lane: u64) -> String {
    let flow = trial.flow;
    let template = match flow.source {
        Source::Network("http", _) => "{body}",
        Source::Command => "{exec}",
        _ if matches!(flow.sink, Sink::Rolled(more) if more.contains("header")) => "{id} {log}",
        _ => "{log}",
    };
    let output = match (flow.sink, &trial.receiver) {
        (_, Some(receiver)) => format!(
            "name http\nhost 127.0.0.1\nport {}\nformat json_lines\nlog_response_payload off",
            receiver.port
        ),
        (Sink::Logger, _) => "name stdout\nformat json_lines".into(),
        (Sink::Null, _) => "name null".into(),
        _ if flow.steps.contains(":json]") => peers::fluent_bit_file(&trial.output(lane), "plain"),
        _ => peers::fluent_bit_file(
            &trial.output(lane),
            &format!("template\ntemplate {template}"),
        ),
    };
    let tag = if flow.copies() > 1 { 0 } else { lane };
    format!("[OUTPUT]\n{output}\nmatch c{tag}\n")
}

fn rsyslog(trial: &Trial, program: &Path, module: &str) -> io::Result<Command> {
    let (port, output) = (&trial.port, trial.output(0));
    let config = format!(
        r#"global(processInternalMessages="on")
module(load="{module}")
template(name="line" type="string" string="%msg%\n")
ruleset(name="ship" queue.type="FixedArray" queue.size="200000" queue.dequeueBatchSize="4096") {{
    action(type="omfile" file="{}/out.log" template="line" ioBufferSize="256k")
}}
input(type="{module}" address="127.0.0.1" port="{port}" ruleset="ship")
"#,
        output.display()
    );
    Ok(peers::rsyslog_command(
        program,
        &write(trial, "rsyslog", &config)?,
    ))
}

fn write(trial: &Trial, name: &str, text: &str) -> io::Result<std::path::PathBuf> {
    let path = trial.site.state.join(name).with_extension("conf");
    fs::write(&path, text).map(|()| path)
}

/// `None` if it breaks down.
fn time(
    trial: &Trial,
    (mut edge, collector): Commands,
    whole: Output,
    skips_start: bool,
) -> io::Result<Option<Duration>> {
    let flow = trial.flow;
    let log = match flow.sink {
        Sink::Logger => trial.output(0).join("log"),
        _ => trial.site.log_file(),
    };
    let spawn = |command: &mut Command| {
        let log = File::options().create(true).append(true).open(&log)?;
        Process::spawn(command.stdout(log.try_clone()?).stderr(log))
    };
    let listen = |command: &mut Command| {
        let process = spawn(command)?;
        holds_within(START, || {
            ["tcp", "udp"]
                .iter()
                .any(|it| queued_bytes(it, &trial.port).is_some())
        });
        io::Result::Ok(process)
    };
    let _collector = collector
        .map(|mut command| listen(&mut command))
        .transpose()?;
    let (wall, reached) = if let Source::Network(_, client) = flow.source {
        let (process, text) = (listen(&mut edge)?, fs::read(&trial.input)?);
        trial.level_the_ground()?;
        thread::scope(|scope| {
            let port = &trial.port;
            let began = Instant::now();
            // It fails when the peer is stopped.
            scope.spawn(move || sockets::send(client, &text, port));
            watch(trial, process, whole, Some(began))
        })
    } else {
        trial.level_the_ground()?;
        let began = Instant::now();
        watch(
            trial,
            spawn(&mut edge)?,
            whole,
            (!skips_start).then_some(began),
        )
    };
    let share = share(trial, whole, reached)?;
    // One that delivers for less than this, and not nearly all, has broken down.
    if share < 0.5 && wall < LIMIT / 2 {
        eprintln!(
            "{}",
            trial
                .site
                .failure(&format!("stopped at {share:.3} of {}", flow.name))
        );
        return Ok(None);
    }
    Ok(Some(wall.div_f64(share.min(1.0))))
}

/// Whether the output cannot be seen, so that what counts is how much of the input is read.
fn is_hidden(trial: &Trial) -> bool {
    matches!(trial.flow.sink, Sink::Hdfs | Sink::Kafka | Sink::Null)
}

/// Gives the time until the last progress, from `began` or else from the first, and that progress.
fn watch(
    trial: &Trial,
    process: Process,
    whole: Output,
    mut began: Option<Instant>,
) -> (Duration, u64) {
    let goal = if is_hidden(trial) {
        trial.input_bytes
    } else {
        whole.bytes
    };
    // A header, or a log's first lines, is no progress.
    let (least, spawned) = ((goal / 500).clamp(1, 64 << 10), Instant::now());
    let (mut reached, mut grew) = (0, spawned);
    loop {
        let asked = Instant::now();
        let progress = match is_hidden(trial) {
            true => read_position(&process, &trial.input).unwrap_or(0),
            false => trial.output_bytes(),
        };
        if progress > reached && progress >= least {
            (reached, grew) = (progress, Instant::now());
            began.get_or_insert(grew);
        }
        let is_over = match began.filter(|_| reached > 0) {
            None => spawned.elapsed() > START,
            Some(began) => {
                began.elapsed() > LIMIT || (reached >= goal / 2 && grew.elapsed() > SILENCE)
            }
        };
        if is_over || (goal > 0 && reached == goal) {
            return (grew - began.unwrap_or(grew), reached);
        }
        // Looking must not take much of a core.
        thread::sleep(Duration::from_millis(2).max(asked.elapsed() * 10));
    }
}

fn read_position(process: &Process, file: &Path) -> Option<u64> {
    let proc = Path::new("/proc").join(process.id().to_string());
    let mut open = fs::read_dir(proc.join("fd")).ok()?.flatten();
    let descriptor = open.find(|it| fs::read_link(it.path()).is_ok_and(|target| target == file))?;
    let info = fs::read_to_string(proc.join("fdinfo").join(descriptor.file_name())).ok()?;
    info.split_whitespace().nth(1)?.parse().ok()
}

/// How much of the flow a peer has done.
fn share(trial: &Trial, whole: Output, reached: u64) -> io::Result<f64> {
    let lines = match trial.flow.sink {
        _ if is_hidden(trial) => return Ok(reached as f64 / trial.input_bytes as f64),
        Sink::Logger => Some(trial.lines),
        Sink::Local(more) if more.contains("codeC") => None,
        _ => whole.lines,
    };
    let Some(lines) = lines.filter(|_| reached != whole.bytes) else {
        return Ok(reached as f64 / whole.bytes as f64);
    };
    let mut found = 0;
    for file in files_under(&trial.site.output) {
        if file.extension().is_none_or(|it| it != "crc") {
            input::each_line(&file, |line| found += u64::from(!line.is_empty()))?;
        }
    }
    Ok(found as f64 / lines as f64)
}
