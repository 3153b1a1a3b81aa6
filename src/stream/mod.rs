//! A connection's address, and its stream with whatever is layered on it.

mod deflate;

use std::io;
use std::net::IpAddr;

use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::config::Value;

pub use deflate::deflated;

/// After this much silence the kernel asks whether the other host is still there.
const KEEPALIVE: Duration = Duration::from_secs(300);

/// Both directions of a connection. What is written may wait for a flush.
pub type Stream = Box<dyn Duplex>;

/// What a [`Stream`] can do.
pub trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

/// An IP address or a host name.
pub struct Host(pub String);

/// A port. With 0 the kernel chooses one.
#[derive(Clone, Copy)]
pub struct Port(pub u16);

impl Value for Host {
    fn parse(text: &str) -> Result<Self, String> {
        let bare = text.trim_start_matches('[').trim_end_matches(']');
        let is_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let address = bare.split('%').next().unwrap_or(bare);
        if address.parse::<IpAddr>().is_err() && !text.chars().all(is_name) {
            return Err("an IP address or a host name, without a port".into());
        }
        Ok(Host(bare.to_owned()))
    }
}

impl Value for Port {
    fn parse(text: &str) -> Result<Self, String> {
        let expected = |_| "a port number up to 65535".into();
        text.parse().map(Port).map_err(expected)
    }
}

impl Value for Vec<Port> {
    fn parse(text: &str) -> Result<Self, String> {
        let words = Vec::<String>::parse(text)?;
        let ports: Result<_, _> = words.iter().map(|word| Port::parse(word)).collect();
        ports.map_err(|_| "port numbers up to 65535, separated by blanks".into())
    }
}

/// Sets a new connection up to send at once, and to notice a host that has gone.
pub fn tune(socket: &TcpStream) {
    // These fail only on a connection that is already broken, which a read then tells.
    let _ = socket.set_nodelay(true);
    let _ = SockRef::from(socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
}

/// Sends `bytes` through all layers.
pub async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// The first byte of `stream`, and the stream with that byte still in it.
pub async fn peek(mut stream: Stream) -> io::Result<(u8, Stream)> {
    let first = stream.read_u8().await?;
    let (reader, writer) = tokio::io::split(stream);
    let reader = io::Cursor::new([first]).chain(reader);
    Ok((first, Box::new(tokio::io::join(reader, writer))))
}
