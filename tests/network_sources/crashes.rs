//! The shared kill suite, for the sources whose senders have no position and no id.

use std::io::{self, Write};
use std::net::{TcpStream, UdpSocket};
use std::ops::Range;

use harness::{Faults, Feed, KillLoop, Port, Readback, event};

use crate::site::{Site, acknowledged, finish};

pub const KILLS: u64 = 40;

/// Sends again whatever got no `OK`.
struct Insistent<'a> {
    port: &'a Port,
    stream: Option<TcpStream>,
}

/// Sends each event once, as soon as there is a connection.
struct Hopeful<'a> {
    port: &'a Port,
    stream: Option<TcpStream>,
}

struct Datagrams {
    socket: UdpSocket,
    prefix: &'static [u8],
}

const HEADER: &[u8] = b"<13>1 2003-10-11T22:14:15Z host ";

impl Feed for Insistent<'_> {
    fn feed(&mut self, numbers: Range<u64>) -> io::Result<()> {
        let mut stream = self.stream.take().map_or_else(|| self.port.connect(), Ok)?;
        acknowledged(&mut stream, &event::lines(numbers))?;
        self.stream = Some(stream);
        Ok(())
    }
}

impl Feed for Hopeful<'_> {
    fn feed(&mut self, numbers: Range<u64>) -> io::Result<()> {
        let mut stream = self.stream.take().map_or_else(|| self.port.connect(), Ok)?;
        let message = |number| [HEADER, &event::lines(number..number + 1)].concat();
        let sent = stream.write_all(&Vec::from_iter(numbers.flat_map(message)));
        self.stream = sent.is_ok().then_some(stream);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let stream = self.stream.take();
        stream.map_or(Ok(()), |stream| finish(stream, b"").map(drop))
    }
}

impl Feed for Datagrams {
    fn feed(&mut self, numbers: Range<u64>) -> io::Result<()> {
        for number in numbers {
            // It fails while the agent is dead.
            let _ = (self.socket).send(&[self.prefix, &event::body(number)].concat());
        }
        Ok(())
    }
}

/// Runs the suite, checks that all that was accepted is delivered, and gives the faults.
fn faults(kind: &str, feed: impl FnOnce(&Port) -> Box<dyn Feed + '_>) -> Faults {
    let mut site = Site::new(kind, "", "");
    site.add_sink();
    let mut feed = feed(&site.port);
    let sent = KillLoop::new().run(KILLS, &mut site.agent, &mut *feed, &[&site.output]);
    let channel = site.agent.inspect().channel("c1");
    channel.assert_delivered(site.output.count());
    site.output.tally(sent).faults()
}

#[test]
fn kills_lose_no_line_that_got_its_ok() {
    let stream = None;
    let faults = faults("netcat", |port| Box::new(Insistent { port, stream }));
    assert_eq!(
        (faults.lost, faults.garbled, faults.out_of_order),
        (0, 0, 0)
    );
}

#[test]
fn kills_neither_repeat_nor_garble_a_syslog_stream() {
    for kind in ["syslogtcp", "multiport_syslogtcp"] {
        let stream = None;
        let faults = faults(kind, |port| Box::new(Hopeful { port, stream }));
        assert_eq!(
            (faults.duplicated, faults.garbled, faults.out_of_order),
            (0, 0, 0)
        );
    }
}

#[test]
fn kills_neither_repeat_nor_garble_a_datagram() {
    for (kind, prefix) in [("syslogudp", HEADER), ("netcatudp", b"")] {
        let faults = faults(kind, |port| {
            let socket = port.datagrams();
            Box::new(Datagrams { socket, prefix })
        });
        assert_eq!((faults.duplicated, faults.garbled), (0, 0));
    }
}
