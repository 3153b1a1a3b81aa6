//! A build without TLS refuses to go on without it.

use std::io;

use crate::config::{Invalid, Settings};
use crate::stream::Stream;

/// There is none.
pub enum Server {}

/// There is none.
pub enum Client {}

impl Server {
    /// Reports an error.
    pub fn read(settings: &Settings) -> Result<Server, Invalid> {
        Err(refuse(settings))
    }

    /// Cannot be called.
    pub async fn accept(&self, _: Stream) -> io::Result<Stream> {
        match *self {}
    }
}

impl Client {
    /// Reports an error.
    pub fn read(settings: &Settings) -> Result<Client, Invalid> {
        Err(refuse(settings))
    }

    /// Cannot be called.
    pub async fn connect(&self, _: &str, _: Stream) -> io::Result<Stream> {
        match *self {}
    }
}

fn refuse(settings: &Settings) -> Invalid {
    let remedy = "build it with the feature `tls`";
    settings.error("ssl", "this flume-wal has no TLS", remedy)
}
