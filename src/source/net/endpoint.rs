//! Where a source listens: the properties that say so, and the sockets.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use wal::codec;

use super::gate::Gate;
use crate::config::{Invalid, Property, Settings};
use crate::source::{Intake, Saved};
use crate::stream::{Host, Port};

const ADDRESS_DOC: &str = "The address or host name to listen on. All addresses by default.";

/// The address, as most sources call it.
pub const BIND: Property<Host> = Property::new("bind", ADDRESS_DOC);
/// The address, as the syslog sources call it.
pub const HOST: Property<Host> = Property::new("host", ADDRESS_DOC);
/// The port of a source that has one.
pub const PORT: Property<Port> = Property::new("port", "The port to listen on.");

/// Switches that ask for a protection which no source gives, and those that no UDP source does.
const PROTECTIONS: [&str; 1] = ["kerberos"];
const TCP_PROTECTIONS: [&str; 3] = ["ssl", "enableSSL", "ipFilter"];

/// Stored with a source's state: by this one that was renamed knows that state for its own.
const PORT_KEY: &str = "port";

/// Connections that the kernel holds until they are accepted, if `somaxconn` allows as many.
const BACKLOG: i32 = 4096;

/// Datagrams that the kernel holds until they are read, if `rmem_max` allows as much.
const DATAGRAM_BUFFER_BYTES: usize = 8 << 20;

/// An address with its ports.
pub struct Endpoint {
    host: Option<Host>,
    /// The property that gives `host`.
    host_key: &'static str,
    ports: Vec<Port>,
    kind: Type,
    pub(super) gate: Arc<Gate>,
    /// How long a put may wait before it is recalled, if not for ever.
    pub(super) patience: Option<Duration>,
}

impl Endpoint {
    /// The endpoint of a source that has one [`PORT`], and `host` for its address.
    pub fn read(settings: &Settings, host: &Property<Host>) -> Result<Endpoint, Invalid> {
        let ports = settings.require(&PORT).map(|port| vec![port]);
        Self::with_ports(settings, host, ports)
    }

    /// As [`read`](Self::read), for a source of datagrams.
    pub fn read_udp(settings: &Settings, host: &Property<Host>) -> Result<Endpoint, Invalid> {
        refuse(settings, &TCP_PROTECTIONS)?;
        Ok(Endpoint {
            kind: Type::DGRAM,
            ..Self::read(settings, host)?
        })
    }

    /// This endpoint for clients that send a call again unless they are answered in time, and that
    /// may deflate their streams.
    pub fn for_calls(mut self, deflates: bool, patience: Duration) -> Endpoint {
        Arc::get_mut(&mut self.gate)
            .expect("it serves nobody yet")
            .deflate = deflates;
        self.patience = Some(patience);
        self
    }

    /// As [`read`](Self::read), for ports that the caller has read.
    pub fn with_ports(
        settings: &Settings,
        host: &Property<Host>,
        ports: Result<Vec<Port>, Invalid>,
    ) -> Result<Endpoint, Invalid> {
        let host_key = host.declaration.name;
        for other in [BIND.declaration, HOST.declaration] {
            if settings.has(&other) && !settings.has(&host.declaration) {
                let message = format!("without `{host_key}` this source listens on all addresses");
                settings.warn(other.name, message, format!("call this key `{host_key}`"));
            }
        }
        let host = settings.optional(host);
        refuse(settings, &PROTECTIONS)?;
        Ok(Endpoint {
            host,
            host_key,
            gate: Arc::new(Gate::read(settings)?),
            patience: None,
            ports: ports?,
            kind: Type::STREAM,
        })
    }

    /// The first of its ports, as it is configured.
    pub fn first_port(&self) -> u16 {
        self.ports().next().unwrap_or(0)
    }

    /// Its ports, as they are configured.
    pub fn ports(&self) -> impl Iterator<Item = u16> {
        self.ports.iter().map(|port| port.0)
    }

    /// Fails unless it could listen now, but for a port that is in use and `is_ours`.
    pub fn try_out(&self, is_ours: impl Fn(u16) -> bool) -> io::Result<()> {
        let ip = self.address()?;
        self.ports().try_for_each(|port| match self.bind(ip, port) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && is_ours(port) => Ok(()),
            bound => bound.map(drop),
        })
    }

    fn bind(&self, mut address: SocketAddr, port: u16) -> io::Result<Socket> {
        address.set_port(port);
        bind(address, self.kind).map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::AddrInUse => "; stop what listens there, or change the port",
                io::ErrorKind::AddrNotAvailable => "; name an address of this host",
                io::ErrorKind::PermissionDenied => "; a low port needs CAP_NET_BIND_SERVICE",
                _ => "",
            };
            io::Error::new(
                error.kind(),
                format!("cannot listen on {address}: {error}{remedy}"),
            )
        })
    }

    /// A socket on each port, ready to accept or receive without blocking.
    pub(super) fn open(&self, intake: &Intake) -> io::Result<Vec<Socket>> {
        let ip = self.address()?;
        let sockets = self.ports().map(|port| self.bind(ip, port));
        let sockets: Vec<Socket> = sockets.collect::<io::Result<_>>()?;
        for socket in &sockets {
            if self.kind == Type::STREAM {
                socket.listen(BACKLOG)?;
            }
            if let Some(address) = socket.local_addr()?.as_socket() {
                tracing::info!("source {:?} {}", intake.name(), self.announce(address));
            }
        }
        Ok(sockets)
    }

    fn announce(&self, address: SocketAddr) -> String {
        if !address.ip().is_unspecified() {
            return format!("listens on {address}");
        }
        format!(
            "listens on port {} of all addresses, open to whoever can reach this host; \
             `{}` narrows that",
            address.port(),
            self.host_key
        )
    }

    /// As in Java, a name means its first IPv4 address, and "all addresses" covers IPv6 too.
    fn address(&self) -> io::Result<SocketAddr> {
        if let Some(Host(name)) = &self.host {
            let unknown = |why| io::Error::other(format!("cannot find the host {name:?}: {why}"));
            let found = (name.as_str(), 0).to_socket_addrs().map_err(unknown)?;
            let first = found.min_by_key(SocketAddr::is_ipv6);
            let address = first.ok_or_else(|| unknown(io::ErrorKind::NotFound.into()))?;
            if !address.ip().is_unspecified() {
                return Ok(address);
            }
        }
        Ok(match Socket::new(Domain::IPV6, Type::DGRAM, None) {
            Ok(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
            Err(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        })
    }
}

/// What a source that keeps state stores with it.
pub fn port_entry(port: u16) -> (String, Option<Vec<u8>>) {
    (PORT_KEY.into(), Some(codec::encode(&port)))
}

/// Whether `saved` is the state of a source that listened on `port`.
pub fn is_of_port(saved: &Saved, port: u16) -> bool {
    saved.get(PORT_KEY) == Some(&codec::encode(&port))
}

fn refuse(settings: &Settings, protections: &[&'static str]) -> Result<(), Invalid> {
    for &key in protections {
        let switch = Property::<String>::new(key, "");
        // Only a clear "no" passes: `yes` or `1` also shows a wish for the protection.
        if (settings.optional(&switch)).is_some_and(|value| !value.eq_ignore_ascii_case("false")) {
            let message = format!("this source cannot honour `{key}`, and would run unprotected");
            let remedy = "protect it with a proxy or a firewall, and remove the line";
            return Err(settings.error(key, message, remedy));
        }
    }
    Ok(())
}

fn bind(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    socket.set_nonblocking(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    if kind == Type::STREAM {
        // Connections of the last run may linger. On a UDP socket this would share the port.
        socket.set_reuse_address(true)?;
    } else {
        socket.set_recv_buffer_size(DATAGRAM_BUFFER_BYTES)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

/// An address as Java writes it, which leaves out no zeros.
pub fn ip_text(ip: IpAddr) -> String {
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip.to_string(),
        IpAddr::V6(ip) => ip.segments().map(|group| format!("{group:x}")).join(":"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_with_no_address_takes_all_and_says_so() {
        let endpoint = Endpoint {
            host: None,
            host_key: "bind",
            ports: Vec::new(),
            kind: Type::STREAM,
            gate: Arc::default(),
            patience: None,
        };
        let said = endpoint.announce(endpoint.address().unwrap());
        assert!(said.contains("all addresses") && said.contains("`bind`"));
    }

    #[test]
    fn addresses_are_written_as_in_java() {
        assert_eq!(ip_text("::1".parse().unwrap()), "0:0:0:0:0:0:0:1");
        assert_eq!(ip_text("::ffff:10.0.0.1".parse().unwrap()), "10.0.0.1");
    }

    #[test]
    fn a_port_keeps_its_first_format() {
        assert_eq!(port_entry(258), ("port".into(), Some(vec![2, 1])));
    }
}
