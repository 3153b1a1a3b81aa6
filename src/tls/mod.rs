//! TLS for every network source and sink.

#[cfg(feature = "tls")]
mod jks;
#[cfg(feature = "tls")]
pub mod stores;
