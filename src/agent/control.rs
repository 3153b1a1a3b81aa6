//! The agent's private socket, from both ends. A request and its answer are one line of JSON each.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use wal::disk::OsDisk;
use wal::{Change, Damage, LogId};

use super::{Amendment, Home, Seek};
use crate::channel::{Channel, Failure};
use crate::inspect::{Presence, Probe};

const MAX_REQUEST_BYTES: u64 = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

/// An agent that takes longer over its pulse counts as hung.
const PULSE_PATIENCE: Duration = Duration::from_secs(3);

/// What an operator asks of a running agent.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Tells how it is, whatever else it is doing.
    Pulse,
    /// Reads the configuration again.
    Reload,
    /// Writes off damage.
    Repair(Repair),
    /// Sets a position.
    Seek(Seek),
    /// Changes what becomes of events.
    Amend(Amendment),
}

/// Writes off `damage`, and marks all of a log's damage as seen.
#[derive(Serialize, Deserialize)]
pub struct Repair {
    /// The log.
    pub log: LogId,
    /// What a check of every checksum has found.
    pub damage: Vec<Damage>,
}

/// Whoever waits for the answer to a request.
pub(super) struct Asker(oneshot::Sender<Answer>);

type Answer = Result<Value, String>;

impl Asker {
    pub fn answer(self, outcome: Result<impl Serialize, impl ToString>) {
        let _ = self.0.send(answer(outcome));
    }

    /// Answers with the outcome of `work`, which is dropped if the asker leaves first.
    pub async fn await_answer<T: Serialize>(
        mut self,
        work: impl Future<Output = Result<T, Failure>>,
    ) {
        tokio::select! {
            outcome = work => self.answer(outcome),
            () = self.0.closed() => {}
        }
    }

    pub fn has_left(&self) -> bool {
        self.0.is_closed()
    }
}

impl Repair {
    pub(super) fn changes(&self) -> Vec<Change> {
        let written_off = self.damage.iter().cloned().map(Change::Damaged);
        written_off.chain([Change::Acknowledge]).collect()
    }

    pub(super) fn unknown(&self) -> &'static str {
        "a log that is no longer configured can be repaired only while the agent is stopped"
    }

    /// Commits it to one of `channels`, and answers once that is durable.
    pub(super) fn submit(self, channels: &[Channel], asker: Asker) {
        let channel = channels
            .iter()
            .find(|own| own.view().state().log == self.log);
        let receipt = channel
            .map(|channel| channel.commit(self.changes()))
            .ok_or(self.unknown());
        tokio::spawn(asker.await_answer(async { Ok(receipt?.await?) }));
    }
}

/// Asks the agent of the store in `home`, and waits until it has done it.
pub fn ask<T: DeserializeOwned>(home: &Home, request: &Request) -> Result<T, Failure> {
    let root = &home.root;
    if !wal::is_locked(&OsDisk, root) {
        return Err(format!("no agent is running on the store in {root:?}").into());
    }
    let silent = |error| format!("the agent of {root:?} does not answer ({error}); see its log");
    let patience = match request {
        // Moving a backlog takes as long as it takes, so all that can be asked is a sign of life.
        Request::Amend(_) => {
            exchange(home, &Request::Pulse, PATIENCE, &mut None).map(|_| Duration::MAX)
        }
        _ => Ok(PATIENCE),
    };
    let answer = patience.and_then(|patience| exchange(home, request, patience, &mut None));
    Ok(serde_json::from_value(answer.map_err(silent)??)?)
}

/// Asks whoever has the store in `home` open how it is.
pub fn presence(home: &Home) -> Presence {
    let mut pid = None;
    match exchange(home, &Request::Pulse, PULSE_PATIENCE, &mut pid) {
        Ok(Ok(pulse)) => serde_json::from_value(pulse)
            .map_or(Presence::Unreached, |pulse| Presence::Answers(pid, pulse)),
        // The second is what a socket says whose queue of callers is full.
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock
            ) =>
        {
            Presence::Mute(pid)
        }
        _ => Presence::Unreached,
    }
}

/// Sets `pid` to the agent's, which the kernel tells even if the agent does not.
fn exchange(
    home: &Home,
    request: &Request,
    patience: Duration,
    pid: &mut Option<i32>,
) -> io::Result<Answer> {
    let talk = async {
        let (_dir, address) = address(home)?;
        let mut stream = UnixStream::connect(address).await?;
        *pid = stream.peer_cred()?.pid();
        stream.write_all(&line(request)?).await?;
        let mut answer = String::new();
        BufReader::new(stream).read_line(&mut answer).await?;
        if answer.is_empty() {
            return Err(io::Error::other(
                "it has ended, with none, part or all of this done, as `inspect` shows",
            ));
        }
        Ok(serde_json::from_str(&answer)?)
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async { timeout(patience, talk).await })?
}

/// Gives the requests that come, but for those that `probe` answers. Only the holder of the store's
/// lock may call it.
pub(super) fn listen(home: &Home, probe: Arc<Probe>) -> mpsc::Receiver<(Request, Asker)> {
    let (sender, requests) = mpsc::channel(8);
    match bind(home) {
        Ok(listener) => drop(tokio::spawn(accept(listener, sender, probe))),
        Err(error) => tracing::warn!(
            "the control socket cannot be opened ({error}); SIGHUP still reloads, and a stopped agent's store can be changed"
        ),
    }
    requests
}

fn bind(home: &Home) -> io::Result<UnixListener> {
    let (_dir, address) = address(home)?;
    let _ = fs::remove_file(&address);
    let listener = UnixListener::bind(&address)?;
    fs::set_permissions(&address, fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

async fn accept(
    listener: UnixListener,
    requests: mpsc::Sender<(Request, Asker)>,
    probe: Arc<Probe>,
) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(attend(
                stream,
                requests.clone(),
                probe.clone(),
            ))),
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}

async fn attend(
    mut stream: UnixStream,
    requests: mpsc::Sender<(Request, Asker)>,
    probe: Arc<Probe>,
) -> Result<(), Failure> {
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Ok(());
    }
    let mut request = String::new();
    let mut reader = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES));
    timeout(PATIENCE, reader.read_line(&mut request)).await??;
    let served = async {
        Ok::<_, Failure>(match serde_json::from_str(&request) {
            Ok(Request::Pulse) => answer(tokio::task::spawn_blocking(move || probe.pulse()).await),
            Ok(request) => {
                let (sender, answer) = oneshot::channel();
                requests.send((request, Asker(sender))).await?;
                answer.await?
            }
            Err(_) => {
                Err("the agent does not know this request; it may be of an older release".into())
            }
        })
    };
    let answer = tokio::select! {
        biased;
        // An asker sends nothing more, so it has left.
        _ = reader.read_u8() => return Ok(()),
        answer = served => answer?,
    };
    Ok(timeout(PATIENCE, stream.write_all(&line(&answer)?)).await??)
}

fn answer(outcome: Result<impl Serialize, impl ToString>) -> Answer {
    let value = outcome.map_err(|why| why.to_string())?;
    serde_json::to_value(value).map_err(|why| why.to_string())
}

/// A socket's path may have 107 bytes, which a store's can exceed; so it goes through a descriptor.
fn address(home: &Home) -> io::Result<(File, PathBuf)> {
    let dir = File::open(&home.root)?;
    let address = format!("/proc/self/fd/{}/control", dir.as_raw_fd());
    Ok((dir, address.into()))
}

fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
