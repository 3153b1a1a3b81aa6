//! One TCP connection, as a stream that ends when its client is dismissed.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::seats::{Seat, Way};

/// A connection. After a stop, or when another needs its seat, reads and writes fail rather than
/// wait. So a protocol needs no handling of either beyond that of a broken connection.
pub struct Client {
    /// The client's address.
    pub peer: SocketAddr,
    /// The port that it came to.
    pub port: u16,
    /// Its share of the limits.
    pub seat: Rc<Seat>,
    pub(super) stream: TcpStream,
}

impl Client {
    fn watch<T>(
        &mut self,
        way: Way,
        context: &mut Context,
        poll: impl FnOnce(Pin<&mut TcpStream>, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let stream = Pin::new(&mut self.stream);
        let watched = self
            .seat
            .watch(way, context, |context| poll(stream, context));
        watched.map(|result| result.unwrap_or(Err(io::ErrorKind::ConnectionAborted.into())))
    }
}

impl AsyncRead for Client {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.watch(Way::Read, context, |stream, context| {
            stream.poll_read(context, buffer)
        })
    }
}

impl AsyncWrite for Client {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.watch(Way::Write, context, |stream, context| {
            stream.poll_write(context, bytes)
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
