//! The floors: the least that a flow has to do, done by something that does nothing else.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use harness::{Http, PATIENCE, files_under};
use parking_lot::Mutex;

use super::flow::{Client, Floor, Lanes, Sink, Source};
use super::sockets;
use super::trial::Trial;
use crate::throughput::dd;

/// As many as the hdfs sink has.
const FILE_THREADS: usize = 10;

/// With a word for what it is.
pub fn run(trial: &Trial) -> io::Result<(&'static str, Duration)> {
    Ok(match trial.flow.floor {
        Floor::Disk => ("disk", copies(trial)?),
        Floor::Client => ("client", client(trial)?),
        Floor::Codec(compress) => (
            "codec",
            in_memory(trial, |text| {
                let cores = thread::available_parallelism()?.get();
                side_by_side(cores, text.chunks(1 << 20), |block| {
                    std::hint::black_box(compress(block));
                    Ok(())
                })
            })?,
        ),
        Floor::Syncs => ("syncs", in_memory(trial, |text| socket(trial, text, true))?),
        Floor::Files(events) => (
            "files",
            in_memory(trial, |text| files(trial, text, events))?,
        ),
        Floor::Socket => (
            "socket",
            in_memory(trial, |text| socket(trial, text, false))?,
        ),
    })
}

fn in_memory(trial: &Trial, work: impl Fn(&[u8]) -> io::Result<()>) -> io::Result<Duration> {
    let text = fs::read(&trial.input)?;
    trial.level_the_ground()?;
    let began = Instant::now();
    work(&text).map(|()| began.elapsed())
}

fn copies(trial: &Trial) -> io::Result<Duration> {
    let flow = trial.flow;
    let whole = trial.site.state.join("whole");
    let source = if flow.files() > 1 {
        &whole
    } else {
        &trial.input
    };
    if flow.files() > 1 {
        let mut joined = File::create(&whole)?;
        for file in files_under(trial.input.parent().unwrap_or(&trial.input)) {
            io::copy(&mut File::open(file)?, &mut joined)?;
        }
    }
    let logs = u64::from(flow.source != Source::Backlog) + u64::from(flow.hop.is_some());
    let copies = flow.copies() * (logs + u64::from(flow.sink != Sink::Null));
    trial.level_the_ground()?;
    let copy = |number: u64| {
        let mut command = Command::new(trial.wrapper()[0]);
        command
            .args(&trial.wrapper()[1..])
            .args(dd(source, &trial.site.output.join(number.to_string())));
        trial.run(&mut command)
    };
    (0..copies).map(copy).sum()
}

fn files(trial: &Trial, text: &[u8], events: usize) -> io::Result<()> {
    let (output, bytes) = (
        &trial.site.output,
        events * text.len() / trial.lines as usize,
    );
    side_by_side(
        FILE_THREADS,
        text.chunks(bytes).enumerate(),
        |(number, part)| {
            let name = output.join(number.to_string());
            let mut file = File::create_new(name.with_extension("tmp"))?;
            file.write_all(part)?;
            file.sync_data()?;
            fs::rename(name.with_extension("tmp"), name)
        },
    )?;
    File::open(output)?.sync_all()
}

fn side_by_side<T>(
    threads: usize,
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(T) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let items = Mutex::new(items);
    let work_off = || std::iter::from_fn(|| items.lock().next()).try_for_each(&work);
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(work_off)));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().expect("a thread failed"))
    })
}

/// Each synced write goes to a block of its own in a file that is written already, which is the
/// fastest way.
fn socket(trial: &Trial, text: &[u8], syncs: bool) -> io::Result<()> {
    let (port, lines) = (&trial.port, trial.lines as usize);
    let (log, blocks) = (File::create(trial.site.state.join("log"))?, 64);
    log.write_all_at(&vec![0; blocks << 12], 0)?;
    match (trial.flow.source, &trial.receiver) {
        (_, Some(receiver)) => {
            let mut http = Http::connect(&receiver.port)?;
            sockets::lines(text).try_for_each(|line| http.post(&[], line).map(drop))
        }
        (Source::Network(_, Client::Waiting(clients) | Client::Requests(clients, _)), _) => {
            let listener = TcpListener::bind(port.address())?;
            let answer = move || {
                let (mut streams, mut line) = (Vec::new(), Vec::new());
                for number in 0..lines {
                    if number < clients {
                        streams.push(BufReader::new(listener.accept()?.0));
                    }
                    line.clear();
                    streams[number % clients].read_until(b'\n', &mut line)?;
                    if syncs {
                        log.write_all_at(&line, ((number % blocks) << 12) as u64)?;
                        log.sync_data()?;
                    }
                    streams[number % clients].get_mut().write_all(b"OK\n")?;
                }
                Ok(())
            };
            beside(answer, || {
                sockets::send(Client::Waiting(clients), text, port)
            })
        }
        _ => {
            let socket = UdpSocket::bind(port.address())?;
            socket.set_read_timeout(Some(PATIENCE))?;
            let receive = move || (0..lines).try_for_each(|_| socket.recv(&mut [0; 512]).map(drop));
            beside(receive, || sockets::send(Client::Datagrams, text, port))
        }
    }
}

fn beside(
    server: impl FnOnce() -> io::Result<()> + Send + 'static,
    client: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let server = thread::spawn(server);
    client().and_then(|()| server.join().expect("the server failed"))
}

fn client(trial: &Trial) -> io::Result<Duration> {
    let (flow, input) = (trial.flow, &trial.input);
    let produce = || trial.run(trial.kcat().args(["-P", "-l"]).arg(input));
    let consume = || {
        let mut kcat = trial.kcat();
        kcat.args(["-C", "-q", "-c", &trial.lines.to_string()]);
        // Otherwise it rests for a second whenever its queue is full.
        kcat.args([
            "-Xqueued.min.messages=10000000",
            "-Xqueued.max.messages.kbytes=2000000",
        ]);
        trial.run(kcat.stdout(File::create(trial.site.output.join("consumed"))?))
    };
    trial.level_the_ground()?;
    match flow.sink {
        _ if flow.source == Source::Kafka => consume(),
        _ if flow.lanes == Lanes::Kafka => Ok(produce()? + consume()?),
        Sink::Kafka => produce(),
        Sink::Hdfs => {
            Ok(hadoop_put(trial, input)?.saturating_sub(hadoop_put(trial, "/dev/null".as_ref())?))
        }
        _ => {
            let url = format!("{}/logs/{}", trial.bench.server("s3").0, trial.fresh);
            let mut curl = Command::new("curl");
            curl.args(["--noproxy", "*", "--silent", "--fail", "--upload-file"]);
            trial.run(curl.arg(input).arg(url))
        }
    }
}

fn hadoop_put(trial: &Trial, file: &Path) -> io::Result<Duration> {
    let conf = trial.bench.server("hdfs").1.join("conf");
    let mut java = Command::new("java");
    java.args([
        "-cp",
        &format!("{}:{}", conf.display(), trial.bench.classpath()?),
    ]);
    java.args(["org.apache.hadoop.fs.FsShell", "-put", "-f"])
        .arg(file)
        .arg("/put");
    trial.run(java.stderr(Stdio::null()))
}
