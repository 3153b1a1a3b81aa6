//! The clients that feed network sources, and the server that the http sink posts to. They share
//! the machine's cores with what they time.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use harness::{Http, Port};
use parking_lot::Mutex;

use super::flow::Client;

/// This many datagrams go between looks at the receiver's queue. Linux's default holds twice that.
const BURST: usize = 64;
const BURST_BYTES: u64 = 80 << 10;

/// Sends `text`, which is the input file's content.
pub fn send(client: Client, text: &[u8], port: &Port) -> io::Result<()> {
    match client {
        Client::Stream => stream(text, port),
        Client::Waiting(clients) => waiting(clients, text, port),
        Client::Datagrams => datagrams(text, port),
        Client::Requests(clients, events) => requests(clients, events, text, port),
    }
}

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text)
        .map(move |at| &text[std::mem::replace(&mut start, at + 1)..=at])
}

fn stream(text: &[u8], port: &Port) -> io::Result<()> {
    let stream = port.connect()?;
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &stream, &mut io::sink()));
        (&stream).write_all(text)?;
        stream.shutdown(Shutdown::Write)
    })
}

/// One thread plays all clients in turn.
fn waiting(count: usize, text: &[u8], port: &Port) -> io::Result<()> {
    let await_ok = |mut client: &TcpStream| client.read_exact(&mut [0; 3]);
    let mut clients = Vec::new();
    for (number, line) in lines(text).enumerate() {
        match clients.get(number % count) {
            Some(client) => await_ok(client)?,
            None => clients.push(port.connect()?),
        }
        clients[number % count].write_all(line)?;
    }
    clients.iter().try_for_each(await_ok)
}

/// As fast as the receiver takes them, so that the kernel drops none.
fn datagrams(text: &[u8], port: &Port) -> io::Result<()> {
    let socket = port.datagrams();
    for (number, line) in lines(text).enumerate() {
        while number % BURST == 0
            && queued_bytes("udp", port).is_some_and(|bytes| bytes > BURST_BYTES)
        {
            thread::sleep(Duration::from_micros(20));
        }
        socket.send(line)?;
    }
    Ok(())
}

/// What waits to be read at `port`, if something listens there by `tcp` or `udp`.
pub fn queued_bytes(protocol: &str, port: &Port) -> Option<u64> {
    let suffix = format!(":{:04X}", port.number);
    ["", "6"].iter().find_map(|version| {
        let table = fs::read_to_string(format!("/proc/net/{protocol}{version}")).ok()?;
        let mut rows = table
            .lines()
            .map(|row| Vec::from_iter(row.split_whitespace()));
        let row = rows.find(|row| row[1].ends_with(&suffix) && row[2].ends_with(":0000"))?;
        u64::from_str_radix(row[4].split_once(':')?.1, 16).ok()
    })
}

/// Each line is an event in JSON. Each request has a key, so that it would be stored only once.
fn requests(clients: usize, events: usize, text: &[u8], port: &Port) -> io::Result<()> {
    let rest = Mutex::new(lines(text).enumerate());
    let client = || {
        let (mut http, mut body) = (Http::connect(port)?, Vec::new());
        loop {
            let mut key = None;
            body.clear();
            for (number, line) in rest.lock().by_ref().take(events) {
                body.push(if key.replace(number).is_none() {
                    b'['
                } else {
                    b','
                });
                body.extend_from_slice(line);
            }
            let Some(key) = key else { return Ok(()) };
            body.push(b']');
            let headers = [
                "Content-Type: application/json",
                &format!("Idempotency-Key: {key}"),
            ];
            let status = http.post(&headers, &body)?;
            if status / 100 != 2 {
                return Err(io::Error::other(format!("a request got status {status}")));
            }
        }
    };
    thread::scope(|scope| {
        let clients = Vec::from_iter((0..clients).map(|_| scope.spawn(client)));
        (clients.into_iter()).try_for_each(|client| client.join().expect("a client failed"))
    })
}

/// An HTTP server that appends each body to a file, as a line.
pub struct Receiver {
    pub port: Port,
    file: Arc<Mutex<BufWriter<File>>>,
}

impl Receiver {
    pub fn start(path: &Path) -> io::Result<Receiver> {
        let (port, file) = (
            Port::free(),
            Arc::new(Mutex::new(BufWriter::new(File::create(path)?))),
        );
        let (listener, shared) = (TcpListener::bind(port.address())?, Arc::downgrade(&file));
        thread::spawn(move || {
            for (stream, file) in listener
                .incoming()
                .map_while(|it| it.ok().zip(shared.upgrade()))
            {
                thread::spawn(move || serve(&stream, &file));
            }
        });
        Ok(Receiver { port, file })
    }

    pub fn flush(&self) -> io::Result<()> {
        self.file.lock().flush()
    }
}

fn serve(mut stream: &TcpStream, file: &Mutex<BufWriter<File>>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut requests, mut line, mut body) = (BufReader::new(stream), String::new(), Vec::new());
    while requests.read_line(&mut line)? > 0 {
        line.make_ascii_lowercase();
        if let Some(length) = line.strip_prefix("content-length:") {
            body.resize(length.trim().parse().map_err(io::Error::other)?, 0);
        } else if line == "\r\n" {
            requests.read_exact(&mut body)?;
            body.extend((body.last() != Some(&b'\n')).then_some(b'\n'));
            file.lock().write_all(&body)?;
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
        }
        line.clear();
    }
    Ok(())
}
