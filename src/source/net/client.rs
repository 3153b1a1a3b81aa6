//! One TCP connection, as a stream that ends when its client is dismissed.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::seats::{Seat, Way};
use crate::stream::Stream;

/// A connection. After a stop, or when another needs its seat, reads and writes fail rather than
/// wait. So a protocol needs no handling of either beyond that of a broken connection.
pub struct Client {
    /// The client's address.
    pub peer: SocketAddr,
    /// The port that it came to.
    pub port: u16,
    /// Its share of the limits.
    pub seat: Rc<Seat>,
    pub(super) stream: Stream,
}

/// A socket that tells its seat when the client keeps us waiting.
struct Watched {
    socket: TcpStream,
    seat: Rc<Seat>,
}

impl Client {
    pub(super) fn new(socket: TcpStream, peer: SocketAddr, port: u16, seat: Seat) -> Client {
        let seat = Rc::new(seat);
        Client {
            peer,
            port,
            seat: seat.clone(),
            stream: Box::new(Watched { socket, seat }),
        }
    }
}

impl AsyncRead for Client {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let read = ready!(Pin::new(&mut self.stream).poll_read(context, buffer));
        // A layer may have found the socket empty, and still had something for us.
        self.seat.end_wait(Way::Read);
        Poll::Ready(read)
    }
}

impl AsyncWrite for Client {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl Watched {
    fn watch<T>(
        &mut self,
        way: Way,
        context: &mut Context,
        poll: impl FnOnce(Pin<&mut TcpStream>, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let socket = Pin::new(&mut self.socket);
        let watched = self
            .seat
            .watch(way, context, |context| poll(socket, context));
        watched.map(|result| result.unwrap_or(Err(io::ErrorKind::ConnectionAborted.into())))
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.watch(Way::Read, context, |socket, context| {
            socket.poll_read(context, buffer)
        })
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.watch(Way::Write, context, |socket, context| {
            socket.poll_write(context, bytes)
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
