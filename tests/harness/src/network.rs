//! A loopback port for a source under test, and a plain HTTP client.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};

use crate::PATIENCE;

/// Below the ports that the kernel hands to clients, so that none takes a dead agent's.
const PORTS: Range<u16> = 20_000..32_000;

/// A free port of 127.0.0.1. No other test, in any process, gets it until this is dropped.
pub struct Port {
    pub number: u16,
    _reservation: UnixDatagram,
}

impl Port {
    pub fn free() -> Port {
        let reserve = |number| {
            let name = net::SocketAddr::from_abstract_name(format!("flume-wal-test-{number}"))?;
            let port = Port {
                number,
                _reservation: UnixDatagram::bind_addr(&name)?,
            };
            // A child that another thread is spawning may hold these for a moment. A source
            // that finds its port in use tries again.
            TcpListener::bind(port.address())?;
            UdpSocket::bind(port.address())?;
            io::Result::Ok(port)
        };
        let mut tries = PORTS.map(|_| reserve(fastrand::u16(PORTS)));
        tries.find_map(Result::ok).expect("no port is free")
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }

    /// The properties of a source of the type `kind` that listens here.
    pub fn source(&self, kind: &str) -> String {
        let (host, port) = match kind {
            "multiport_syslogtcp" => ("host", "ports"),
            "syslogtcp" | "syslogudp" => ("host", "port"),
            _ => ("bind", "port"),
        };
        format!("type = {kind}\n{host} = 127.0.0.1\n{port} = {self}\n")
    }

    /// The properties of an `avro` or a `thrift` sink that sends here.
    pub fn sink(&self, kind: &str) -> String {
        format!("type = {kind}\nhostname = 127.0.0.1\nport = {self}\n")
    }

    /// A connection whose reads and writes fail rather than hang.
    pub fn connect(&self) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(self.address())?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(stream)
    }

    /// A socket that sends here.
    pub fn datagrams(&self) -> UdpSocket {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).expect("cannot make a socket");
        socket.connect(self.address()).expect("cannot aim a socket");
        socket
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.number.fmt(f)
    }
}

/// One HTTP/1.1 connection.
pub struct Http(pub BufReader<TcpStream>);

impl Http {
    pub fn connect(port: &Port) -> io::Result<Http> {
        Ok(Http(BufReader::new(port.connect()?)))
    }

    /// Posts `body` to `/`, and gives the status.
    pub fn post(&mut self, headers: &[&str], body: &[u8]) -> io::Result<u16> {
        self.send("POST /", headers, body)?;
        Ok(self.answer()?.0)
    }

    /// Sends a request that starts with `method_and_path`.
    pub fn send(&mut self, method_and_path: &str, headers: &[&str], body: &[u8]) -> io::Result<()> {
        let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        let head = format!(
            "{method_and_path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {}\r\n\r\n",
            body.len()
        );
        self.0
            .get_mut()
            .write_all(&[head.as_bytes(), body].concat())
    }

    /// The status and the body of the next answer.
    pub fn answer(&mut self) -> io::Result<(u16, String)> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let head = head.to_ascii_lowercase();
        let number_after = |label| {
            head.split_once(label)?
                .1
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        };
        let mut body = vec![0; number_after("content-length:").unwrap_or(0)];
        self.0.read_exact(&mut body)?;
        // Jetty sends even an empty body in chunks.
        while head.contains("transfer-encoding: chunked") && !body.ends_with(b"0\r\n\r\n") {
            if self.0.read_until(b'\n', &mut body)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let status = number_after("http/1.1").ok_or(io::ErrorKind::InvalidData)?;
        Ok((status as u16, String::from_utf8_lossy(&body).into_owned()))
    }
}

/// `lines` as a request for the JSON handler.
pub fn json_events(lines: &[u8]) -> Vec<u8> {
    let event = |line| serde_json::json!({"body": line});
    let events = str::from_utf8(lines).expect("text").lines().map(event);
    serde_json::to_vec(&Vec::from_iter(events)).expect("plain data")
}
