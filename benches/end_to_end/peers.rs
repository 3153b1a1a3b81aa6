//! Other log shippers, each tuned for speed in its most durable mode. None of them syncs its
//! output file, and none opens a network port here.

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
    /// A directory with Flume's jars in lib/ [default: $FLUME_HOME]. `java` must be on the PATH.
    #[arg(long)]
    flume_home: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Peer {
    FluentBit,
    FluentBitMemory,
    SyslogNg,
    Rsyslog,
    Flume,
}

impl Peers {
    /// The chosen peers that are there.
    pub fn available(&self) -> impl Iterator<Item = Shipper> {
        self.peers.iter().filter_map(|&peer| self.find(peer))
    }

    fn find(&self, peer: Peer) -> Option<Shipper> {
        let shipper = |name, option, program: Option<PathBuf>, prepare, max_lines| {
            let Some(program) = program.and_then(|path| path.canonicalize().ok()) else {
                eprintln!("{name}: skipped, as it was not found; give its path with {option}");
                return None;
            };
            Some(Shipper {
                name,
                program,
                prepare,
                drain_option: None,
                max_lines,
                takes_json: false,
            })
        };
        let all = u64::MAX;
        match peer {
            Peer::FluentBit => {
                let program = on_path(&self.fluent_bit);
                shipper(
                    "Fluent Bit, synced",
                    "--fluent-bit",
                    program,
                    fluent_bit_synced,
                    all,
                )
            }
            Peer::FluentBitMemory => {
                let program = on_path(&self.fluent_bit);
                shipper(
                    "Fluent Bit, memory only",
                    "--fluent-bit",
                    program,
                    fluent_bit_memory,
                    all,
                )
            }
            Peer::SyslogNg => {
                let program = Some(self.syslog_ng_root.join("usr/sbin/syslog-ng"));
                shipper(
                    "syslog-ng, reliable",
                    "--syslog-ng-root",
                    program,
                    syslog_ng,
                    all,
                )
            }
            // It syncs twice for every line.
            Peer::Rsyslog => shipper(
                "rsyslog, synced",
                "--rsyslogd",
                on_path(&self.rsyslogd),
                rsyslog,
                40_000,
            ),
            Peer::Flume => {
                let home = self
                    .flume_home
                    .clone()
                    .or(env::var_os("FLUME_HOME").map(Into::into));
                let lib = on_path("java".as_ref())
                    .and(home)
                    .map(|home| home.join("lib"));
                shipper("Flume, file channel", "--flume-home", lib, flume, all)
            }
        }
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
    let (input, output) = (site.input.display(), site.output.display());
    let tail = format!(
        "name tail\npath {input}\nread_from_head true\nbuffer_chunk_size 1M\nbuffer_max_size 1M\n{tail}"
    );
    let file = format!(
        "name file\nmatch *\npath {output}\nfile out.log\nformat template\ntemplate {{log}}\nworkers 1"
    );
    let sections = [("SERVICE", service), ("INPUT", &tail), ("OUTPUT", &file)]
        .map(|(name, keys)| format!("[{name}]\n    {}\n", keys.replace('\n', "\n    ")));
    let mut command = Command::new(program);
    command.arg("-c").arg(site.write_config(sections.concat())?);
    Ok(command)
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
    let mut command = Command::new(program);
    command.args(["-n", "-iNONE", "-f"]).arg(config);
    Ok(command)
}

fn flume(lib: &Path, site: &Site) -> io::Result<Command> {
    let state = site.state.display();
    let config = site.write_config(site.flume_config(
        "batchSize = 1000",
        &format!("dataDirs = {state}/data\ncheckpointDir = {state}/checkpoint"),
        "sink.batchSize = 1000\nsink.rollInterval = 0",
    ))?;
    let mut command = Command::new("java");
    command
        .args(["-Xmx256m", "-XX:+UseParallelGC", "-cp"])
        .arg(lib.join("*"));
    command
        .args(["org.apache.flume.node.Application", "-n", "a1", "-f"])
        .arg(config);
    Ok(command)
}
