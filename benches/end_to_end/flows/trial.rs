//! One contestant's turn at a flow: its files and ports, and the flow as Flume's configuration.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use harness::{Config, Port, Proxy, RolledFiles, files_under};
use rustix::fs::{Advice, fadvise};

use super::bench::Bench;
use super::flow::{Flow, Lanes, Sink, Source};
use super::sockets::Receiver;
use crate::shipper::Site;
use crate::throughput::{level_the_ground, time_to_exit};

pub struct Trial<'a> {
    pub bench: &'a Bench<'a>,
    pub flow: &'a Flow,
    pub lines: u64,
    pub site: Site,
    /// The first of the input files, which are numbered.
    pub input: PathBuf,
    pub input_bytes: u64,
    /// That of a network source, or of the collector.
    pub port: Port,
    /// A key and a certificate for the loopback address.
    pub pem: PathBuf,
    /// A topic, a group or a directory that no other turn has.
    pub fresh: String,
    relay: Option<Proxy>,
    pub receiver: Option<Receiver>,
}

/// What differs between this agent's configuration and Flume's.
pub struct Tuning {
    pub source: String,
    pub channel: String,
    pub sink: String,
}

impl<'a> Trial<'a> {
    pub fn new(bench: &'a Bench, flow: &'a Flow, lines: u64) -> io::Result<Self> {
        let (site, port, mut input_bytes) = (Site::new(bench.dir)?, Port::free(), 0);
        for file in files_under(&bench.input(flow, lines)?) {
            fs::hard_link(
                &file,
                site.input
                    .with_file_name(file.file_name().unwrap_or_default()),
            )?;
            input_bytes += fs::metadata(file)?.len();
        }
        let own =
            rcgen::generate_simple_self_signed(["127.0.0.1".into()]).map_err(io::Error::other)?;
        let pem = site.state.join("own.pem");
        fs::write(&pem, own.cert.pem() + &own.signing_key.serialize_pem())?;
        let round_trip_ms = flow.hop.map(|hop| hop.round_trip_ms).filter(|&ms| ms > 0);
        let trial = Trial {
            input: site.input.with_file_name("0.log"),
            fresh: format!("bench-{:x}", fastrand::u64(..)),
            relay: round_trip_ms
                .map(|ms| Proxy::with_round_trip(port.address(), Duration::from_millis(ms))),
            receiver: (matches!(flow.sink, Sink::Http(_)))
                .then(|| Receiver::start(&site.output.join("posted")))
                .transpose()?,
            bench,
            flow,
            lines,
            site,
            input_bytes,
            port,
            pem,
        };
        (0..flow.channels()).try_for_each(|lane| fs::create_dir(trial.output(lane)))?;
        if flow.source == Source::Kafka {
            trial.run(trial.kcat().args(["-P", "-l"]).arg(&trial.input))?;
        } else if flow.sink == Sink::Kafka || flow.lanes == Lanes::Kafka {
            // Asking for a topic creates it.
            trial.run(trial.kcat().arg("-L").stdout(Stdio::null()))?;
        }
        Ok(trial)
    }

    pub fn output(&self, lane: u64) -> PathBuf {
        self.site.output.join(format!("c{lane}"))
    }

    /// The size of all output files.
    pub fn output_bytes(&self) -> u64 {
        let files = files_under(&self.site.output).into_iter();
        files.flat_map(fs::metadata).map(|file| file.len()).sum()
    }

    /// Where the edge sends to.
    pub fn collector(&self) -> &Port {
        self.relay.as_ref().map_or(&self.port, |relay| &relay.port)
    }

    /// The last thing before the clock starts.
    pub fn level_the_ground(&self) -> io::Result<()> {
        level_the_ground(self.bench.dir, (2 + self.flow.copies()) * self.input_bytes)?;
        let cold = match self.flow.source {
            Source::Cold => vec![self.input.clone()],
            Source::Backlog => [files_under(&self.site.state), vec![self.input.clone()]].concat(),
            _ => Vec::new(),
        };
        let evict = |path| Ok(fadvise(File::open(path)?, 0, None, Advice::DontNeed)?);
        cold.into_iter().try_for_each(evict)
    }

    /// What goes before a command that syncs.
    pub fn wrapper(&self) -> &'static [&'static str] {
        const SLOW: &[&str] = &[
            "strace",
            "--follow-forks",
            "--seccomp-bpf",
            "--output=/dev/null",
            "--trace=fsync,fdatasync",
            "--inject=fsync,fdatasync:delay_exit=10ms",
        ];
        if self.flow.has_slow_disk {
            SLOW
        } else {
            &["env"]
        }
    }

    pub fn run(&self, command: &mut Command) -> io::Result<Duration> {
        Ok(time_to_exit(command, &self.site)?.0)
    }

    pub fn kcat(&self) -> Command {
        let mut kcat = Command::new("kcat");
        kcat.args(["-b", &self.bench.server("kafka").0, "-t", &self.fresh]);
        kcat
    }

    /// The agent that reads the input.
    pub fn edge(&self, tuning: &Tuning, has_sinks: bool) -> io::Result<Config> {
        let (flow, mut config) = (self.flow, Config::new());
        let source = |file| format!("{}\n{}\n{}", self.source(file), flow.steps, tuning.source);
        let channels = Vec::from_iter((0..flow.channels()).map(|lane| format!("c{lane}")));
        if !matches!(flow.lanes, Lanes::Apart(_)) {
            config = config.source("r0", &channels.join(" "), &source(None));
        }
        for (lane, channel) in (0..).zip(&channels) {
            if let Lanes::Apart(_) = flow.lanes {
                config = config.source(&format!("r{lane}"), channel, &source(Some(lane)));
            }
            config = match flow.lanes {
                Lanes::Kafka => config.channel(channel, &self.kafka("channel.kafka.KafkaChannel")),
                _ => config.channel(channel, &tuning.channel),
            };
            let (sink, sinks) = match flow.hop {
                Some(hop) => (
                    self.collector().sink(hop.kind) + &self.hop("truststore"),
                    hop.senders,
                ),
                None => (self.sink(lane)?, has_sinks.into()),
            };
            for at in 0..sinks {
                config = config.sink(
                    &format!("k{}", lane + at),
                    channel,
                    &format!("{sink}\n{}", tuning.sink),
                );
            }
        }
        Ok(config)
    }

    /// The second agent, if the flow has one.
    pub fn collector_config(&self, tuning: &Tuning) -> io::Result<Option<Config>> {
        let sink = format!("{}\n{}", self.sink(0)?, tuning.sink);
        Ok(self.flow.hop.map(|hop| {
            let source = format!(
                "{}{}\n{}",
                self.port.source(hop.kind),
                self.hop("keystore"),
                tuning.source
            );
            let config = Config::new().source("r0", "c0", &source);
            config
                .channel("c0", &tuning.channel)
                .sink("k0", "c0", &sink)
        }))
    }

    fn hop(&self, store: &str) -> String {
        match self.flow.hop.map_or("", |hop| hop.settings) {
            tls if tls.contains("ssl") => format!("{tls}\n{store} = {}", self.pem.display()),
            settings => settings.into(),
        }
    }

    /// With `file`, it reads only that one.
    fn source(&self, file: Option<u64>) -> String {
        let inputs = self.input.parent().unwrap_or(Path::new("/")).display();
        let name = file.map_or("[0-9]+".into(), |file| file.to_string());
        match self.flow.source {
            Source::Tailed(_) | Source::Cold | Source::Backlog => format!(
                "type = TAILDIR\nfilegroups = f\nfilegroups.f = {inputs}/{name}.log\npositionFile = {}/{}.json",
                self.site.state.display(),
                file.unwrap_or(0),
            ),
            Source::Spooled(_) => format!("type = spooldir\nspoolDir = {inputs}"),
            Source::Command => format!("type = exec\ncommand = cat {}", self.input.display()),
            Source::Generated(kind, total) => format!("type = {kind}\n{total} = {}", self.lines),
            Source::Network(kind, _) => self.port.source(kind),
            Source::Kafka => self
                .kafka("source.kafka.KafkaSource")
                .replace("topic =", "topics ="),
        }
    }

    fn sink(&self, lane: u64) -> io::Result<String> {
        let hdfs = |place: String, more: &str| {
            let usual = "type = hdfs\nhdfs.fileType = DataStream\nhdfs.rollSize = 134217728\nhdfs.rollCount = 0";
            // A key that is set twice has its later value.
            format!("{usual}\nhdfs.path = ~\n{more}").replace('~', &place)
        };
        let output = self.output(lane);
        Ok(match self.flow.sink {
            Sink::Rolled(more) => RolledFiles::new(output).properties() + more,
            Sink::Local(more) => hdfs(format!("file://{}", output.display()), more),
            Sink::Hdfs => {
                let (address, data) = self.bench.server("hdfs");
                let conf = format!("hdfs.confDir = {}/conf", data.display());
                hdfs(format!("{address}/{}", self.fresh), &conf)
            }
            Sink::S3 => {
                let (address, conf) = (self.bench.server("s3").0, &self.site.state);
                let properties = [
                    ("endpoint", &*address),
                    ("access.key", "dummy"),
                    ("secret.key", "dummy/secret"),
                ]
                .map(|(name, value)| {
                    format!(r#"<property name="fs.s3a.{name}" value="{value}"/>"#)
                });
                fs::write(
                    conf.join("core-site.xml"),
                    format!("<configuration>{}</configuration>", properties.concat()),
                )?;
                hdfs(
                    format!("s3a://logs/{}", self.fresh),
                    &format!("hdfs.confDir = {}", conf.display()),
                )
            }
            Sink::Http(more) => {
                let receiver = self.receiver.as_ref().expect("an http sink has a receiver");
                format!(
                    "type = http\nendpoint = http://{}/\n{more}",
                    receiver.port.address()
                )
            }
            Sink::Kafka => self.kafka("sink.kafka.KafkaSink"),
            Sink::Logger => "type = logger".into(),
            Sink::Null => "type = null".into(),
            Sink::Java => format!(
                "type = demo.FileSink\npath = {}\nbatchSize = 1000",
                output.display()
            ),
        })
    }

    fn kafka(&self, class: &str) -> String {
        let (broker, fresh) = (self.bench.server("kafka").0, &self.fresh);
        let consumer = format!(
            "kafka.consumer.group.id = {fresh}\nkafka.consumer.auto.offset.reset = earliest"
        );
        format!(
            "type = org.apache.flume.{class}\nkafka.bootstrap.servers = {broker}\nkafka.topic = {fresh}\n{}",
            if class.starts_with("sink") {
                ""
            } else {
                &consumer
            }
        )
    }
}
