//! Accepts connections, and gives each a seat and a task.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use tokio::net::TcpListener;

use super::seats::Seats;
use super::{Client, Endpoint, Hub, Limits, Mishap};
use crate::source::{Intake, SourceError};

/// Accepting fails for lack of descriptors or memory, which trying again at once does not cure.
const PAUSE: Duration = Duration::from_millis(50);

const NOT_ACCEPTED: Mishap = Mishap {
    what: "failures to accept a connection",
    why: "The process or the host is short of descriptors or memory",
};

/// The whole of a TCP source's `run`: has `talk` serve each client, until the source is stopped.
pub fn serve_tcp<F: Future<Output = ()> + 'static>(
    intake: &Intake,
    endpoint: &Endpoint,
    limits: Limits,
    talk: impl Fn(Client) -> F + 'static,
) -> Result<(), SourceError> {
    if intake.draining() {
        return Ok(());
    }
    let sockets = endpoint.open(intake)?;
    let talk = Rc::new(talk);
    super::run(intake, endpoint.patience, async |hub| {
        let mut listeners = Vec::new();
        for socket in sockets {
            let listener = TcpListener::from_std(socket.into())?;
            listeners.push((listener.local_addr()?.port(), listener));
        }
        let seats = Seats::new(limits, hub.clone());
        loop {
            let client = tokio::select! {
                client = accept(&mut listeners, &seats, &hub) => client,
                () = hub.signal.stopped() => break,
            };
            let (gate, talk) = (endpoint.gate.clone(), talk.clone());
            tokio::task::spawn_local(async move {
                if let Some(client) = gate.pass(client).await {
                    talk(client).await;
                }
            });
        }
        drop(listeners);
        // This lets the runtime learn which sockets have something to read.
        tokio::task::yield_now().await;
        seats.clear().await;
        io::Result::Ok(())
    })
}

async fn accept(listeners: &mut [(u16, TcpListener)], seats: &Rc<Seats>, hub: &Hub) -> Client {
    loop {
        // A busy port must not starve the others.
        listeners.rotate_left(1);
        let accepted = poll_fn(|context| {
            let mut polls = listeners
                .iter()
                .map(|(port, listener)| listener.poll_accept(context).map_ok(|new| (*port, new)));
            polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
        });
        match accepted.await {
            Ok((port, (stream, peer))) => {
                crate::stream::tune(&stream);
                return Client::new(stream, peer, port, seats.take().await);
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(_) => {
                hub.mishaps.count(NOT_ACCEPTED, 1);
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}
