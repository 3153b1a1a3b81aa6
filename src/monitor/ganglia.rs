//! Sends Flume's counters to gmond, in XDR over UDP.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::num::NonZeroU32;
use std::thread::sleep;
use std::time::Duration;

use wal::disk::{Disk, OsDisk};

use super::{Options, PREFIX, Subject, flume, spawn};
use crate::channel::Failure;
use crate::machine;
use crate::retry::Throttle;

/// How often to look whether an agent that is starting has anything to report.
const START_POLL: Duration = Duration::from_millis(200);

/// gmond's socket holds a few hundred datagrams, and a large agent has thousands.
const PAUSE_PER_COMPONENT: Duration = Duration::from_millis(2);

const METADATA: u32 = 128;
const STRING_VALUE: u32 = 133;
const SLOPE_BOTH: u32 = 3;

/// The longest time between two values, as gmond is told. Flume says a minute whatever it does.
const LEAST_TMAX: u32 = 60;

struct Sender {
    hosts: Vec<String>,
    seconds: u32,
    /// Whether to write the format of Ganglia 3.0.
    is_old: bool,
}

#[derive(Default)]
struct Xdr(Vec<u8>);

pub(super) fn start(options: Options, subject: Subject) -> Result<(), Failure> {
    let hosts = options.text("hosts");
    let hosts = hosts.ok_or_else(|| format!("ganglia needs -D{PREFIX}hosts=HOST:PORT,..."))?;
    let hosts = hosts
        .split(',')
        .map(str::trim)
        .filter(|host| !host.is_empty());
    let minute = NonZeroU32::new(60).expect("not zero");
    let sender = Sender {
        hosts: hosts.map(str::to_owned).collect(),
        seconds: options
            .get("pollFrequency", minute, "a number of seconds above 0")?
            .get(),
        is_old: options.get("isGanglia3", false, "true or false")?,
    };
    spawn(move || sender.run(&subject))
}

impl Sender {
    fn run(&self, subject: &Subject) {
        let mut throttles = Vec::from_iter(self.hosts.iter().map(|_| Throttle::default()));
        loop {
            let report = subject.report();
            let entries = flume::entries(&report);
            if entries.is_empty() {
                sleep(START_POLL);
                continue;
            }
            for (host, throttle) in self.hosts.iter().zip(&mut throttles) {
                if let Err(error) = self.send(host, &entries)
                    && throttle.allows(OsDisk.ticks_ms())
                {
                    tracing::warn!("the metrics for ganglia cannot be sent to {host:?}: {error}");
                }
            }
            sleep(Duration::from_secs(self.seconds.into()));
        }
    }

    /// Looks `host` up each time, as it may have moved or been unknown at the start.
    fn send(&self, host: &str, entries: &[flume::Entry]) -> io::Result<()> {
        let address = host.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
        let address = address.ok_or(io::ErrorKind::NotFound)?;
        let any: IpAddr = match address {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = UdpSocket::bind((any, 0))?;
        for entry in entries {
            for (counter, value) in &entry.values {
                let name = format!("flume.{}.{}.{counter}", entry.kind, entry.name);
                for Xdr(datagram) in self.datagrams(machine::name(), &name, value) {
                    socket.send_to(&datagram, address)?;
                }
            }
            sleep(PAUSE_PER_COMPONENT);
        }
        Ok(())
    }

    fn datagrams(&self, host: &str, name: &str, value: &str) -> Vec<Xdr> {
        let kind = if value.parse::<f64>().is_ok() {
            "float"
        } else {
            "string"
        };
        // No units, the slope, tmax, and a dmax of 0: the value is never dropped.
        let describe = |xdr: Xdr| {
            xdr.text("")
                .int(SLOPE_BOTH)
                .int(self.seconds.max(LEAST_TMAX))
                .int(0)
        };
        if self.is_old {
            return vec![describe(
                Xdr::default()
                    .int(0)
                    .text(kind)
                    .text(&format!("{host}.{name}"))
                    .text(value),
            )];
        }
        // The 0 says that the host is not spoofed.
        let head = |id| Xdr::default().int(id).text(host).text(name).int(0);
        vec![
            describe(head(METADATA).text(kind).text(name))
                .int(1)
                .text("GROUP")
                .text("flume"),
            head(STRING_VALUE).text("%s").text(value),
        ]
    }
}

impl Xdr {
    fn int(mut self, value: u32) -> Xdr {
        self.0.extend(value.to_be_bytes());
        self
    }

    fn text(mut self, text: &str) -> Xdr {
        self = self.int(text.len() as u32);
        self.0.extend(text.as_bytes());
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }
}
