//! Other log shippers: where they are, and the main job as each runs it, tuned for speed. None of
//! them syncs its output file.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use clap::{Args, ValueEnum};

use crate::shipper::{Shipper, Site};

#[derive(Args)]
pub struct Peers {
    /// The peers to run; with no value, none. One that is not found is skipped.
    #[arg(long, value_delimiter = ',', num_args = 0.., default_values = [
        "fluent-bit", "fluent-bit-memory", "syslog-ng", "rsyslog", "flume",
    ])]
    peers: Vec<Peer>,
    /// Fluent Bit's binary.
    #[arg(long, default_value = "fluent-bit")]
    fluent_bit: PathBuf,
    /// The root under which Debian's syslog-ng-core is installed or unpacked.
    #[arg(long, default_value = "/")]
    syslog_ng_root: PathBuf,
    /// rsyslog's binary.
    #[arg(long, default_value = "/usr/sbin/rsyslogd")]
    rsyslogd: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Peer {
    FluentBit,
    FluentBitMemory,
    SyslogNg,
    Rsyslog,
    /// Maven fetches it.
    Flume,
}

/// What Flume needs for Kafka, HDFS and xz.
const MORE_JARS: [&str; 6] = [
    "org.apache.flume.flume-ng-sinks:flume-ng-kafka-sink:1.11.0",
    "org.apache.flume.flume-ng-sources:flume-kafka-source:1.11.0",
    "org.apache.flume.flume-ng-channels:flume-kafka-channel:1.11.0",
    "org.apache.hadoop:hadoop-client-api:3.4.1",
    "org.apache.hadoop:hadoop-client-runtime:3.4.1",
    "org.tukaani:xz:1.9",
];

impl Peers {
    /// The chosen peers that are there.
    pub fn available(&self) -> impl Iterator<Item = Shipper> {
        self.peers.iter().filter_map(|&peer| {
            let (name, prepare): (_, fn(&Path, &Site) -> _) = match peer {
                Peer::FluentBit => ("Fluent Bit, synced", fluent_bit_synced),
                Peer::FluentBitMemory => ("Fluent Bit, memory only", fluent_bit_memory),
                Peer::SyslogNg => ("syslog-ng, reliable", syslog_ng),
                Peer::Rsyslog => ("rsyslog, synced", rsyslog),
                Peer::Flume => ("Flume, file channel", flume),
            };
            let Some(program) = self.program(peer) else {
                eprintln!(
                    "{name}: skipped, as it was not found; --help tells how to give its path"
                );
                return None;
            };
            // rsyslog syncs twice for every line.
            let max_lines = if peer == Peer::Rsyslog {
                40_000
            } else {
                u64::MAX
            };
            Some(Shipper {
                name,
                program,
                prepare,
                drain_option: None,
                max_lines,
            })
        })
    }

    /// That of a peer that is chosen and is there. For Flume it is the directory of its jars.
    pub fn program(&self, peer: Peer) -> Option<PathBuf> {
        let program = match self.peers.contains(&peer).then_some(peer)? {
            Peer::FluentBit | Peer::FluentBitMemory => on_path(&self.fluent_bit)?,
            Peer::SyslogNg => self.syslog_ng_root.join("usr/sbin/syslog-ng"),
            Peer::Rsyslog => on_path(&self.rsyslogd)?,
            Peer::Flume => on_path("mvn".as_ref()).and_then(|_| flume_jars().ok())?,
        };
        program.canonicalize().ok()
    }
}

/// The directory of Flume's jars, which Maven fills at the first call.
pub fn flume_jars() -> io::Result<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let peers = env::var_os("FLUME_WAL_PEERS").map_or(root.join("target/peers"), PathBuf::from);
    let (home, mut fetch) = (
        peers.join("flume-bench"),
        Command::new(root.join("tests/peers/fetch-flume")),
    );
    match fetch.arg(&home).args(MORE_JARS).status()?.success() {
        true => Ok(home.join("lib")),
        false => Err(io::Error::other("Maven cannot fetch Flume")),
    }
}

fn on_path(program: &Path) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let places = env::split_paths(&path).map(|dir| dir.join(program));
    [program.to_owned()]
        .into_iter()
        .chain(places)
        .find(|place| place.is_file())
}

fn fluent_bit_synced(program: &Path, site: &Site) -> io::Result<Command> {
    let state = site.state.display();
    let service =
        format!("flush 0.2\nstorage.path {state}/chunks\nstorage.sync full\nstorage.checksum on");
    let tail =
        format!("storage.type filesystem\ndb {state}/tail.db\ndb.sync full\ndb.locking true");
    fluent_bit(program, site, &service, &tail)
}

fn fluent_bit_memory(program: &Path, site: &Site) -> io::Result<Command> {
    fluent_bit(program, site, "flush 0.05", "storage.type memory")
}

fn fluent_bit(program: &Path, site: &Site, service: &str, tail: &str) -> io::Result<Command> {
    let input = fluent_bit_tail(&site.input, "1M");
    let output = fluent_bit_file(&site.output, "template\ntemplate {log}");
    let config =
        format!("[SERVICE]\n{service}\n[INPUT]\n{input}\n{tail}\n[OUTPUT]\n{output}\nmatch *");
    let mut command = Command::new(program);
    command.arg("-c").arg(site.write_config(indented(&config))?);
    Ok(command)
}

pub fn fluent_bit_tail(path: &Path, buffer: &str) -> String {
    format!(
        "name tail\npath {}\nread_from_head true\nbuffer_chunk_size {buffer}\nbuffer_max_size 1M",
        path.display()
    )
}

pub fn fluent_bit_file(dir: &Path, format: &str) -> String {
    format!(
        "name file\npath {}\nfile out.log\nformat {format}\nworkers 1",
        dir.display()
    )
}

/// Sections and their keys, laid out as Fluent Bit wants them.
pub fn indented(config: &str) -> String {
    let lines = config
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty());
    let indent = |line: &str| if line.starts_with('[') { "" } else { "    " };
    lines
        .map(|line| [indent(line), line, "\n"].concat())
        .collect()
}

fn syslog_ng(program: &Path, site: &Site) -> io::Result<Command> {
    let (input, state, output) = (
        site.input.display(),
        site.state.display(),
        site.output.display(),
    );
    let config = site.write_config(format!(
        r#"@version: 3.38
log {{
    source {{ file("{input}" flags(no-parse) log-fetch-limit(10000) log-iw-size(100000)); }};
    destination {{
        file("{output}/out.log" template("$MSG\n") flush-lines(1000)
            disk-buffer(reliable(yes) dir("{state}") disk-buf-size(2000000000) qout-size(100000)));
    }};
    flags(flow-control);
}};
"#
    ))?;
    // An unpacked package does not find its own libraries.
    let lib = program.ancestors().nth(2).unwrap_or(program).join("lib");
    let own = lib.join("syslog-ng");
    let system = lib.join(format!("{}-linux-gnu", env::consts::ARCH));
    let modules = own
        .read_dir()?
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_dir());
    let mut command = Command::new(program);
    command.env(
        "LD_LIBRARY_PATH",
        env::join_paths([&own, &system]).map_err(io::Error::other)?,
    );
    command
        .arg("--module-path")
        .arg(env::join_paths(modules).map_err(io::Error::other)?);
    command
        .args(["--foreground", "--no-caps", "--cfgfile"])
        .arg(config);
    for file in ["persist-file", "pidfile", "control"] {
        // Relative, because a socket's path may only be about 100 bytes long.
        command.arg(format!("--{file}=/proc/self/cwd/{file}"));
    }
    command.current_dir(&site.state);
    Ok(command)
}

fn rsyslog(program: &Path, site: &Site) -> io::Result<Command> {
    let (input, state, output) = (
        site.input.display(),
        site.state.display(),
        site.output.display(),
    );
    let config = site.write_config(format!(
        r#"global(workDirectory="{state}" processInternalMessages="on")
module(load="imfile")
template(name="line" type="string" string="%msg%\n")
ruleset(name="ship" queue.type="Disk" queue.filename="queue" queue.syncqueuefiles="on"
        queue.checkpointInterval="1" queue.dequeueBatchSize="4096" queue.workerThreads="1") {{
    action(type="omfile" file="{output}/out.log" template="line" ioBufferSize="256k")
}}
input(type="imfile" file="{input}" tag="in" ruleset="ship" persistStateAfterSubmission="on")
"#
    ))?;
    Ok(rsyslog_command(program, &config))
}

pub fn rsyslog_command(program: &Path, config: &Path) -> Command {
    let mut command = Command::new(program);
    command.args(["-n", "-iNONE", "-f"]).arg(config);
    command
}

fn flume(lib: &Path, site: &Site) -> io::Result<Command> {
    let state = site.state.display();
    let config = site.write_config(site.flume_config(
        "batchSize = 1000",
        &format!("dataDirs = {state}/data\ncheckpointDir = {state}/checkpoint"),
        "sink.batchSize = 1000\nsink.rollInterval = 0",
    ))?;
    Ok(flume_command(
        &lib.join("*").to_string_lossy(),
        "256m",
        &config,
    ))
}

pub fn flume_command(classpath: &str, heap: &str, config: &Path) -> Command {
    let mut command = Command::new("java");
    command.args([
        &format!("-Xmx{heap}"),
        "-XX:+UseParallelGC",
        "-cp",
        classpath,
    ]);
    command
        .args(["org.apache.flume.node.Application", "-n", "a1", "-f"])
        .arg(config);
    command
}
