//! What an operator asks of an agent, through its private socket; or of its store, if no agent
//! runs. A request and its answer are one line of JSON each.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use wal::disk::{Disk, OsDisk};
use wal::{Change, Damage, Entry, LogSpec, Options, Round, Store};

use super::{Home, Seek};
use crate::channel::{Channel, Failure};
use crate::plan::Plan;

const MAX_REQUEST_BYTES: u64 = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

/// What an operator asks of a running agent.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Reads the configuration again.
    Reload,
    /// Writes off damage.
    Repair(Repair),
    /// Sets a position.
    Seek(Seek),
}

/// Writes off `damage`, and marks all of a channel's damage as seen.
#[derive(Serialize, Deserialize)]
pub struct Repair {
    /// The channel's name.
    pub channel: String,
    /// What a check of every checksum has found.
    pub damage: Vec<Damage>,
}

type Answer = Result<(), String>;
type Asked = (Request, oneshot::Sender<Answer>);

impl Repair {
    fn changes(&self) -> Vec<Change> {
        let written_off = self.damage.iter().cloned().map(Change::Damaged);
        written_off.chain([Change::Acknowledge]).collect()
    }

    fn unknown(&self) -> String {
        format!("the agent has no channel {:?}", self.channel)
    }

    /// Commits it to one of `channels`, and answers once that is durable.
    pub(super) fn submit(self, channels: &[Channel], answer: oneshot::Sender<Answer>) {
        let channel = channels
            .iter()
            .find(|channel| channel.name() == self.channel);
        let receipt = channel
            .map(|channel| channel.commit(self.changes()))
            .ok_or_else(|| self.unknown());
        let outcome = async { receipt?.await.map_err(|stopped| stopped.to_string()) };
        tokio::spawn(async { answer.send(outcome.await) });
    }
}

/// Carries out `repairs` on the store in `home`, whose logs in use are `logs`.
pub fn repair(home: &Home, logs: &[LogSpec], repairs: Vec<Repair>) -> Result<(), Failure> {
    let disk: Arc<dyn Disk> = Arc::new(OsDisk);
    if wal::is_locked(&*disk, &home.root) {
        return repairs
            .into_iter()
            .try_for_each(|repair| ask(home, &Request::Repair(repair)));
    }
    let options = Options {
        tolerant: true,
        ..Options::default()
    };
    let mut store = Store::open(disk, &home.root, logs, &options)?;
    for repair in repairs {
        let log = logs
            .iter()
            .position(|log| log.name == repair.channel)
            .ok_or_else(|| repair.unknown())?;
        store.commit(Round::from([(log, Entry::of(repair.changes()))]))?;
    }
    Ok(())
}

/// Carries out `seek` for the agent of `plan`, whose store is in `home`.
pub fn seek(home: &Home, plan: &Plan, seek: Seek) -> Result<(), Failure> {
    if wal::is_locked(&OsDisk, &home.root) {
        return ask(home, &Request::Seek(seek));
    }
    let mut store = Store::open(
        Arc::new(OsDisk),
        &home.root,
        &home.logs(plan),
        &Options::default(),
    )?;
    seek.commit(plan, &mut store)
}

/// Asks the agent of the store in `home`, and waits until it has done it.
pub fn ask(home: &Home, request: &Request) -> Result<(), Failure> {
    let root = &home.root;
    if !wal::is_locked(&OsDisk, root) {
        return Err(format!("no agent is running on the store in {root:?}").into());
    }
    let exchange = || -> io::Result<Answer> {
        let (_dir, address) = address(home)?;
        let mut stream = std::os::unix::net::UnixStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.write_all(&line(request)?)?;
        let mut answer = String::new();
        BufReader::new(stream).read_line(&mut answer)?;
        Ok(serde_json::from_str(&answer)?)
    };
    let silent =
        |error| format!("the agent of {root:?} does not answer ({error}); see its log, or stop it");
    Ok(exchange().map_err(silent)??)
}

/// Gives the requests that come, each with where its answer goes. Only the holder of the store's
/// lock may call it.
pub(super) fn listen(home: &Home) -> mpsc::Receiver<Asked> {
    let (sender, requests) = mpsc::channel(8);
    match bind(home) {
        Ok(listener) => drop(tokio::spawn(accept(listener, sender))),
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

async fn accept(listener: UnixListener, requests: mpsc::Sender<Asked>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(tokio::time::timeout(
                PATIENCE,
                attend(stream, requests.clone()),
            ))),
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}

async fn attend(mut stream: UnixStream, requests: mpsc::Sender<Asked>) -> Result<(), Failure> {
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Ok(());
    }
    let mut request = String::new();
    tokio::io::BufReader::new((&mut stream).take(MAX_REQUEST_BYTES))
        .read_line(&mut request)
        .await?;
    let (sender, answer) = oneshot::channel();
    requests
        .send((serde_json::from_str(&request)?, sender))
        .await?;
    Ok(stream.write_all(&line(&answer.await?)?).await?)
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
