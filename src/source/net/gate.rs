//! What a new connection goes through before its protocol starts: the filter, TLS and deflate.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use super::filter::Filter;
use super::{Client, Mishap};
use crate::config::{Invalid, Settings};
use crate::stream::{self, Stream};
use crate::tls;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(20);

/// The first byte of a TLS handshake.
const TLS_START: u8 = 0x16;

/// Replies are too short to shrink.
const REPLY_LEVEL: u8 = 0;

const DENIED: Mishap = Mishap {
    what: "connections denied",
    why: "`ipFilterRules` does not allow their addresses",
};
const NO_HANDSHAKE: Mishap = Mishap {
    what: "TLS handshakes that failed",
    why: "Their clients do not use TLS, do not trust this certificate, or lack one that is trusted",
};

/// The layers of one source.
#[derive(Default)]
pub struct Gate {
    pub(super) filter: Option<Filter>,
    tls: Option<tls::Server>,
    pub(super) deflate: bool,
}

impl Gate {
    pub(super) fn read(settings: &Settings) -> Result<Gate, Invalid> {
        let tls = tls::is_on(settings)?.then(|| tls::Server::read(settings));
        Ok(Gate {
            tls: tls.transpose()?,
            filter: Filter::read(settings)?,
            deflate: false,
        })
    }

    /// Gives the client back if it is let in.
    pub(super) async fn pass(&self, client: Client) -> Option<Client> {
        let mishaps = &client.seat.hub().mishaps;
        if !self.allows(client.peer.ip()).await {
            mishaps.count(DENIED, 1);
            return None;
        }
        let layered = tokio::time::timeout(HANDSHAKE_DEADLINE, self.layer(client.stream)).await;
        let Ok(Ok(stream)) = layered else {
            // A probe of the port is no mishap.
            let left = matches!(layered, Ok(Err(e)) if e.kind() == io::ErrorKind::UnexpectedEof);
            mishaps.count(NO_HANDSHAKE, u64::from(!left));
            return None;
        };
        Some(Client { stream, ..client })
    }

    async fn allows(&self, ip: IpAddr) -> bool {
        match &self.filter {
            Some(filter) => filter.allows(ip.to_canonical()).await,
            None => true,
        }
    }

    /// Flume 1.9 has deflate within TLS, and later versions have it the other way round.
    async fn layer(&self, stream: Stream) -> io::Result<Stream> {
        let deflated = |stream| stream::deflated(stream, REPLY_LEVEL);
        match (&self.tls, self.deflate) {
            (None, false) => Ok(stream),
            (None, true) => Ok(deflated(stream)),
            (Some(tls), false) => tls.accept(stream).await,
            (Some(tls), true) => match stream::peek(stream).await? {
                (TLS_START, stream) => tls.accept(stream).await.map(deflated),
                (_, stream) => tls.accept(deflated(stream)).await,
            },
        }
    }
}
