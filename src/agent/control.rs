//! Changes to a store that an operator asks for: through the running agent's private socket, or
//! directly if no agent runs. A request and its answer are one line of JSON each.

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
use wal::disk::{Disk, OsDisk};
use wal::{Change, Damage, Entry, LogSpec, Options, Round, Store};

use super::Home;
use crate::channel::{Channel, Failure};

const MAX_REQUEST_BYTES: u64 = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

/// What an operator asks for.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Writes off `damage`, and marks all of the channel's damage as seen.
    Repair {
        /// The channel's name.
        channel: String,
        /// What a check of every checksum has found.
        damage: Vec<Damage>,
    },
}

type Answer = Result<(), String>;

impl Request {
    fn into_changes(self) -> (String, Vec<Change>) {
        let Request::Repair { channel, damage } = self;
        let written_off = damage.into_iter().map(Change::Damaged);
        (channel, written_off.chain([Change::Acknowledge]).collect())
    }
}

/// Carries out `requests` on the store in `home`, whose logs in use are `logs`.
pub fn perform(home: &Home, logs: &[LogSpec], requests: Vec<Request>) -> Result<(), Failure> {
    let disk: Arc<dyn Disk> = Arc::new(OsDisk);
    if wal::is_locked(&*disk, &home.root) {
        return requests.iter().try_for_each(|request| ask(home, request));
    }
    let options = Options {
        checkpoint: None,
        tolerant: true,
    };
    let mut store = Store::open(disk, &home.root, logs, &options)?;
    let mut group = store.group(&Vec::from_iter(0..logs.len()));
    for (channel, changes) in requests.into_iter().map(Request::into_changes) {
        let log = logs
            .iter()
            .position(|log| log.name == channel)
            .ok_or_else(|| unknown(&channel))?;
        let _ = group.commit(&Round::from([(log, Entry::of(changes))]))?;
    }
    Ok(group.close()?)
}

fn ask(home: &Home, request: &Request) -> Result<(), Failure> {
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
    let silent = |error| {
        format!(
            "the agent of {:?} does not answer ({error}); stop it, and try again",
            home.root
        )
    };
    Ok(exchange().map_err(silent)??)
}

/// Answers requests for as long as the agent runs. Only the holder of the store's lock may call it.
pub async fn serve(home: Home, channels: Vec<Channel>) -> io::Result<()> {
    let (_dir, address) = address(&home)?;
    let _ = fs::remove_file(&address);
    let listener = UnixListener::bind(&address)?;
    fs::set_permissions(&address, fs::Permissions::from_mode(0o600))?;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(tokio::time::timeout(
                PATIENCE,
                answer(stream, channels.clone()),
            ))),
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}

async fn answer(mut stream: UnixStream, channels: Vec<Channel>) -> io::Result<()> {
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Ok(());
    }
    let mut request = String::new();
    tokio::io::BufReader::new((&mut stream).take(MAX_REQUEST_BYTES))
        .read_line(&mut request)
        .await?;
    let (name, changes) = serde_json::from_str::<Request>(&request)?.into_changes();
    let answer: Answer = match channels.iter().find(|channel| channel.name() == name) {
        Some(channel) => channel
            .commit(changes)
            .await
            .map_err(|stopped| stopped.to_string()),
        None => Err(unknown(&name)),
    };
    stream.write_all(&line(&answer)?).await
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

fn unknown(channel: &str) -> String {
    format!("the agent has no channel {channel:?}")
}
