//! Real monitoring programs watch an agent on the loopback address: Prometheus's promtool, Ganglia's
//! gmond and Chromium. `cargo test` leaves them out:
//!
//! ```sh
//! npm ci --prefix tests/page
//! cargo test --test observers
//! ```

mod ganglia;
mod page;
mod prometheus;
#[path = "../common/watched.rs"]
mod watched;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
