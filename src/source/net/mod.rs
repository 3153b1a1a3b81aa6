//! What the network sources share: sockets, limits, and the way from a client into the channels.
//!
//! A source serves all its clients on its one thread. What they send during one sync gathers in
//! the [`Outbox`] and goes into the next as one put. Memory is bounded at each stage: by a
//! client's [`Seat`] until a message is complete, then by the outbox, then by the intake.

mod client;
mod endpoint;
mod filter;
mod framer;
mod gate;
mod messages;

mod outbox;

mod seats;
mod tcp;
mod udp;

use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::LocalSet;

pub use super::mishaps::{Mishap, Mishaps};
use super::{Intake, Signal, SourceError};
use crate::channel::Meter;
use crate::config::Declaration;
pub use client::Client;
pub use endpoint::{BIND, Endpoint, HOST, PORT, ip_text, is_of_port, port_entry};
pub use filter::host_name;
pub use framer::{Framer, Framing, Part};
pub use messages::Messages;
pub use outbox::{Filling, Outbox, Ticket};

pub use seats::{Limits, Seat};
pub use tcp::serve_tcp;
pub use udp::{UDP_GUARANTEE, serve_udp};

/// The properties that every TCP source has.
pub const TCP: [Declaration; 17] =
    *crate::declarations![seats::LIMITS, filter::FILTER, crate::tls::SERVER];

/// After a stop: how long to go on taking what the kernel has already received, which a sender
/// without acknowledgements believes delivered.
const LAST_READS: Duration = Duration::from_millis(500);

/// After a stop: how long commits and their answers may take. The agent allows two seconds.
const LAST_ANSWERS: Duration = Duration::from_millis(1500);

/// The most that one read takes.
const READ_BYTES: usize = 256 << 10;

/// What the tasks of one source share.
pub struct Hub {
    /// Where they put events.
    pub outbox: Outbox,
    /// Where they count what went wrong.
    pub mishaps: Mishaps,
    /// Stopped when the source is.
    pub signal: Signal,
    meter: Meter,
}

/// Runs `work`, which ends after a stop, and commits what it brings. No task and no socket
/// outlives this call, so the source can be run again at once.
fn run(
    intake: &Intake,
    patience: Option<Duration>,
    work: impl AsyncFnOnce(Rc<Hub>) -> io::Result<()>,
) -> Result<(), SourceError> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let hub = Rc::new(Hub {
        outbox: Outbox::new(intake.max_events()),
        mishaps: Mishaps::default(),
        signal: intake.signal().clone(),
        meter: intake.meter().clone(),
    });
    intake.problem("", None);
    let finished = async {
        let worked = work(hub.clone()).await;
        hub.outbox.ticket().is_stored().await;
        worked
    };
    let overdue = async {
        hub.signal.stopped().await;
        tokio::time::sleep(LAST_READS).await;
        if patience.is_some() {
            // They will be sent again, and the source's successor need not wait for them.
            hub.outbox.recall();
        }
        tokio::time::sleep(LAST_ANSWERS - LAST_READS).await;
    };
    let result = LocalSet::new().block_on(&runtime, async {
        tokio::select! {
            worked = finished => worked,
            () = overdue => Ok(()),
            () = hub.outbox.forward(intake, patience) => Ok(()),
            never = hub.mishaps.keep_reporting(intake) => never,
        }
    });
    // A lookup of a client's name may still hang.
    runtime.shutdown_background();
    hub.mishaps.sum_up(intake);
    if let events @ 1.. = hub.outbox.uncommitted_events() {
        tracing::warn!(
            "source {:?} stops with {events} events that a full or slow channel has not taken; \
             none of them was acknowledged",
            intake.name()
        );
    }
    Ok(result?)
}
