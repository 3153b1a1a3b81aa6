//! The hdfs sink: on the local disk beside the main job, and on HDFS beside Hadoop's own client.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use harness::{Exit, Peer, Tally, files_under};

use crate::access_log;
use crate::shipper::{Shipper, Site};
use crate::table::{Table, megabytes, percentile};
use crate::throughput::{level_the_ground, time_to_exit};

const STAMPED: &str = "interceptors = i\ninterceptors.i.type = timestamp";
/// Gives 5,000 keys, each to a line in every 10,000. The other lines have none.
const KEYED: &str = "interceptors = i\ninterceptors.i.type = regex_extractor
    interceptors.i.regex = ([0-4][0-9]{3})$
    interceptors.i.serializers = s\ninterceptors.i.serializers.s.name = key";
const LARGE_FILES: &str = "type = hdfs\nhdfs.fileType = DataStream
    hdfs.rollSize = 134217728\nhdfs.rollCount = 0\nhdfs.path = ~/%Y%m%d/%H\n";

/// A name, and more properties for the source and the sink. A `~` is the output's directory.
const LOCAL: [(&str, &str, &str); 6] = [
    ("the main job, into file_roll", "", "type = file_roll"),
    ("DataStream, by the hour", STAMPED, ""),
    (
        "gzip",
        STAMPED,
        "hdfs.fileType = CompressedStream\nhdfs.codeC = gzip",
    ),
    (
        "5,001 open files, events alternating",
        KEYED,
        "hdfs.path = ~/%{key}\nhdfs.maxOpenFiles = 5001\nhdfs.rollSize = 0",
    ),
    ("files of 1,000 events", STAMPED, "hdfs.rollCount = 1000"),
    ("files of 100 events", STAMPED, "hdfs.rollCount = 100"),
];

type Timed = (Duration, Exit);

pub fn local(dir: &Path, lines: u64, rounds: u64) -> io::Result<Table> {
    let input = input(dir, lines)?;
    let mut runs = LOCAL.map(|(name, ..)| (name, Vec::new()));
    for _ in 0..rounds {
        for ((_, source, sink), (_, runs)) in LOCAL.iter().zip(&mut runs) {
            let site = site(dir, &input)?;
            let root = format!("file://{}", site.output.display());
            runs.push(ship(&site, source, sink, &root)?);
            check(&site.output, lines)?;
        }
    }
    Ok(table(
        format!("The hdfs sink on the local disk: {lines} lines"),
        &runs,
    ))
}

/// The first round warms the servers up, and does not count.
pub fn cluster(dir: &Path, lines: u64, rounds: u64) -> io::Result<Table> {
    let (input, hdfs) = (
        input(dir, lines)?,
        Peer::up(&["hdfs", "--fast", "--datanodes", "1"]),
    );
    let root = format!(
        "{}/bench",
        hdfs.address.split(' ').next().unwrap_or_default()
    );
    let up = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/up"))
        .args(["hdfs", "--classpath"])
        .output()?;
    let classes = format!(
        "{}:{}",
        hdfs.data().join("conf").display(),
        String::from_utf8_lossy(&up.stdout).trim()
    );
    let shell = |site: &Site, arguments: &[&str]| {
        let mut java = Command::new("java");
        java.args([
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
            "-cp",
            &classes,
            "org.apache.hadoop.fs.FsShell",
        ]);
        time_to_exit(
            java.args(arguments).stdout(std::process::Stdio::null()),
            site,
        )
    };
    let mut runs =
        ["hadoop fs -put", "hadoop fs -put of nothing", "flume-wal"].map(|name| (name, Vec::new()));
    for _ in 0..=rounds {
        let site = site(dir, &input)?;
        let (input, output) = (site.input.to_string_lossy(), site.output.to_string_lossy());
        runs[0]
            .1
            .push(shell(&site, &["-put", "-f", &input, "/put"])?);
        runs[1]
            .1
            .push(shell(&site, &["-put", "-f", "/dev/null", "/put"])?);
        level_the_ground(dir, 0)?;
        let conf = format!("hdfs.confDir = {}", hdfs.data().join("conf").display());
        runs[2].1.push(ship(&site, STAMPED, &conf, &root)?);
        shell(&site, &["-get", "/bench", &output])?;
        check(&site.output, lines)?;
        shell(&site, &["-rm", "-r", "/bench"])?;
    }
    runs.iter_mut().for_each(|(_, runs)| _ = runs.remove(0));
    Ok(table(
        format!("The hdfs sink on HDFS with one DataNode: {lines} lines"),
        &runs,
    ))
}

fn input(dir: &Path, lines: u64) -> io::Result<PathBuf> {
    let path = dir.join(format!("{lines}.log"));
    if !path.exists() {
        access_log::append(&path, 0..lines)?.sync_all()?;
    }
    Ok(path)
}

fn site(dir: &Path, input: &Path) -> io::Result<Site> {
    let site = Site::new(dir)?;
    fs::hard_link(input, &site.input)?;
    level_the_ground(dir, 3 * fs::metadata(input)?.len())?;
    Ok(site)
}

fn ship(site: &Site, source: &str, sink: &str, root: &str) -> io::Result<Timed> {
    let sink = format!("{LARGE_FILES}{sink}").replace('~', root);
    let mut command = Shipper::ours().command(site)?;
    site.write_config(site.flume_config(source, "", &sink))?;
    time_to_exit(command.arg("--drain"), site)
}

/// Each line must be there once, and each file in order.
fn check(output: &Path, lines: u64) -> io::Result<()> {
    let mut tally = Tally::numbered_by(lines, access_log::number_of);
    for path in files_under(output) {
        let file = File::open(&path)?;
        let text: Box<dyn io::Read> = match path.extension().is_some_and(|it| it == "gz") {
            true => Box::new(flate2::read::MultiGzDecoder::new(file)),
            false => Box::new(file),
        };
        tally.next_sink();
        for line in BufReader::with_capacity(1 << 16, text).split(b'\n') {
            tally.record(&line?);
        }
    }
    tally.assert_exact();
    Ok(())
}

fn table(title: String, contestants: &[(&str, Vec<Timed>)]) -> Table {
    let columns = [
        "",
        "Wall s",
        "Range s",
        "Speed / the first's",
        "Cores busy",
        "Peak RSS MB",
    ];
    let mut table = Table::new(
        format!("{title}, median of {}", contestants[0].1.len()),
        &columns,
    );
    let wall =
        |percent, runs: &[Timed]| percentile(percent, runs.iter().map(|run| run.0)).as_secs_f64();
    for (name, runs) in contestants {
        let cpu = percentile(50, runs.iter().map(|run| run.1.cpu)).as_secs_f64();
        table.push(vec![
            name.to_string(),
            format!("{:.3}", wall(50, runs)),
            format!("{:.2}-{:.2}", wall(0, runs), wall(100, runs)),
            format!("{:.2}", wall(50, &contestants[0].1) / wall(50, runs)),
            format!("{:.2}", cpu / wall(50, runs)),
            megabytes(percentile(50, runs.iter().map(|run| run.1.peak_rss_bytes))),
        ]);
    }
    table
}
