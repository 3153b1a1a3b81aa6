//! TLS for every network source and sink.
//!
//! Certificates are read when the configuration is checked, and again at the first connection after
//! one of their files has changed.

#[cfg(not(feature = "tls"))]
mod absent;
#[cfg(feature = "tls")]
mod ends;
#[cfg(feature = "tls")]
mod jks;
#[cfg_attr(not(feature = "tls"), expect(dead_code))]
mod options;
#[cfg(feature = "tls")]
mod renewal;
#[cfg(feature = "tls")]
pub mod stores;
#[cfg(feature = "tls")]
mod verify;

#[cfg(not(feature = "tls"))]
pub use absent::{Client, Server};
#[cfg(feature = "tls")]
pub use ends::{Client, Server, provider};
pub use options::{CLIENT, Locked, SERVER, SSL, Switch, is_on};
