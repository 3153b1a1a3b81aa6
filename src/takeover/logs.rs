//! Reads the logs of Flume's file channel, in format 3, which Flume 1.6 to 1.11 write.
//!
//! A log is `log-ID` in a data directory: records, each a mark, a big-endian length and a payload,
//! and after them filler. Only the body of an event has a checksum.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use memchr::memmem;
use wal::Context;

use super::protobuf::{Message, take_length};
use crate::channel::Failure;
use crate::source::is_absent;

pub const VERSION: u32 = 3;

/// What the byte at the start of a record may be.
pub const RECORD: u8 = 0x7f;
pub const BLANKED: u8 = 0x00;
pub const FILLER: u8 = 0x80;

/// The types of record. A commit also says which of the first two it commits.
pub const PUT: u32 = 1;
pub const TAKE: u32 = 2;
pub const ROLLBACK: u32 = 3;
pub const COMMIT: u32 = 4;

/// The mark and the length.
const PREFIX_BYTES: usize = 5;

/// Enough for all of any record but a put.
const HEAD_BYTES: usize = 48;

/// What each payload begins with: the length of its header, and the tag of the type.
const PAYLOAD_START: [u8; 2] = [0x17, 0x0d];

const WINDOW_BYTES: usize = 128 << 10;
const MAX_WINDOWS: usize = 32;

/// Where a record is. That of its put is how Flume names an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pointer {
    pub log: u32,
    pub offset: u32,
}

#[derive(Clone, Copy)]
pub struct Record {
    pub transaction: u64,
    /// Rises with each record, across all logs.
    pub order: u64,
    pub action: Action,
    /// The offset of the next.
    pub end: u32,
}

#[derive(Clone, Copy)]
pub enum Action {
    /// With the place and the length of its message.
    Put(Pointer, usize),
    Take(Pointer),
    Rollback,
    Commit,
}

pub enum Found {
    Record(Record),
    /// Flume's repair tool has struck it out. The next begins at this offset.
    Blanked(u32),
    End,
    Unreadable,
}

pub struct Log {
    pub path: PathBuf,
    /// The order of the last checkpoint that it knows of, and its own length by then.
    pub checkpoint: (u64, u32),
    is_encrypted: bool,
    has_meta: bool,
}

/// All logs of a channel. No descriptor stays open, as there may be thousands.
pub struct Logs {
    pub by_id: BTreeMap<u32, Log>,
    /// By log, some of its bytes and their offset.
    windows: HashMap<u32, (usize, Vec<u8>)>,
}

impl From<u64> for Pointer {
    fn from(packed: u64) -> Pointer {
        Pointer {
            log: (packed >> 32) as u32,
            offset: packed as u32,
        }
    }
}

impl Logs {
    pub fn list(dirs: &[PathBuf]) -> Result<Logs, Failure> {
        let mut by_id = BTreeMap::new();
        for dir in dirs {
            let entries = match dir.read_dir() {
                Err(error) if is_absent(&error) => continue,
                listed => listed.doing("list", dir)?,
            };
            for entry in entries {
                let path = entry.doing("list", dir)?.path();
                let Some(id) = id_of(&path) else { continue };
                let other = by_id.insert(id, Log::at(path.clone())?);
                if let Some(other) = other.filter(|it| !is_same_file(&it.path, &path)) {
                    return Err(format!(
                        "{:?} and {path:?} cannot be of one channel; leave one's directory out of `dataDirs`",
                        other.path
                    )
                    .into());
                }
            }
        }
        Ok(Logs {
            by_id,
            windows: HashMap::new(),
        })
    }

    /// Whether any of them is a log by more than its name.
    pub fn has_any(&mut self) -> Result<bool, Failure> {
        for (id, has_meta) in Vec::from_iter(self.by_id.iter().map(|(&id, it)| (id, it.has_meta))) {
            if has_meta || matches!(self.bytes(id, 0, 1)?, [RECORD | BLANKED]) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Fails unless the log `id` is there, and in a form that we can read.
    pub fn check(&mut self, id: u32) -> Result<(), Failure> {
        let log = self.by_id.get(&id).ok_or_else(|| {
            format!(
                "Flume's checkpoint has events in a file `log-{id}`, which no directory of `dataDirs` holds; \
                 add or mount its directory or, if it is gone, move the file `checkpoint` away"
            )
        })?;
        let (path, has_meta) = (log.path.clone(), log.has_meta);
        let what = if log.is_encrypted {
            "is encrypted"
        } else if !has_meta && self.bytes(id, 0, 4)? == 2u32.to_be_bytes() {
            "is in the format of Flume 1.2"
        } else if !has_meta && matches!(self.read(Pointer::start_of(id))?, Found::Unreadable) {
            "has no `.meta` file, and is encrypted or damaged"
        } else {
            return Ok(());
        };
        Err(cannot_read(&path, what))
    }

    /// What is at `at`, whose log must be there.
    pub fn read(&mut self, at: Pointer) -> Result<Found, Failure> {
        let head = self.bytes(at.log, at.offset as usize, HEAD_BYTES)?;
        let (end, record) = (end_of(at, head), Record::parse(at, head));
        Ok(match (head.first().copied(), end, record) {
            (None | Some(FILLER), ..) => Found::End,
            // A record that a crash has torn ends in filler, and not in its empty footer.
            (Some(RECORD), Some(end), Some(record))
                if self.bytes(at.log, end as usize - 1, 1)? == [0] =>
            {
                Found::Record(record)
            }
            (Some(BLANKED), Some(end), _) if end - at.offset > PREFIX_BYTES as u32 => {
                match self.bytes(at.log, end as usize - 1, 2)? {
                    [_] | [_, RECORD | BLANKED | FILLER] => Found::Blanked(end),
                    _ => Found::Unreadable,
                }
            }
            _ => Found::Unreadable,
        })
    }

    /// The first record that begins after `at`, in its log.
    pub fn search(&mut self, at: Pointer) -> Result<Option<Pointer>, Failure> {
        let mut from = at.offset as usize + 1 + PREFIX_BYTES;
        loop {
            let bytes = self.bytes(at.log, from, 4096)?;
            let Some(index) = memmem::find(bytes, &PAYLOAD_START) else {
                if bytes.len() < PAYLOAD_START.len() {
                    return Ok(None);
                }
                from += bytes.len() - 1;
                continue;
            };
            let Ok(offset) = u32::try_from(from + index - PREFIX_BYTES) else {
                return Ok(None);
            };
            if let Found::Record(_) = self.read(Pointer { offset, ..at })? {
                return Ok(Some(Pointer { offset, ..at }));
            }
            from += index + 1;
        }
    }

    /// Up to `len` bytes of a log; fewer only at its end.
    pub fn bytes(&mut self, id: u32, offset: usize, len: usize) -> Result<&[u8], Failure> {
        let covers = |(start, bytes): &(usize, Vec<u8>)| {
            *start <= offset && offset + len <= start + bytes.len()
        };
        if !self.windows.get(&id).is_some_and(covers) {
            if self.windows.len() >= MAX_WINDOWS {
                self.windows.clear();
            }
            let path = &self.by_id[&id].path;
            let bytes = read_at(path, offset as u64, len.max(WINDOW_BYTES));
            self.windows
                .insert(id, (offset, bytes.doing("read", path)?));
        }
        let (start, bytes) = &self.windows[&id];
        let rest = &bytes[offset - start..];
        Ok(&rest[..len.min(rest.len())])
    }

    /// `at`, for a person.
    pub fn place(&self, at: Pointer) -> String {
        format!("byte {} of {:?}", at.offset, self.by_id[&at.log].path)
    }
}

impl Pointer {
    pub fn start_of(log: u32) -> Pointer {
        Pointer { log, offset: 0 }
    }
}

impl Log {
    fn at(path: PathBuf) -> Result<Log, Failure> {
        let mut log = Log {
            path,
            checkpoint: (0, 0),
            is_encrypted: false,
            has_meta: false,
        };
        // The last two are all that a crash may leave.
        for extension in ["meta", "meta.tmp", "meta.old"] {
            let bytes = read_if_there(&log.path.with_extension(extension))?;
            let meta = Message::take(&mut &*bytes).unwrap_or(Message(&[]));
            let Some(version) = meta.number(1) else {
                continue;
            };
            if version != u64::from(VERSION) {
                return Err(cannot_read(&log.path, &format!("has format {version}")));
            }
            let length = meta.number(3).and_then(|it| it.try_into().ok());
            log.checkpoint = meta.number(4).zip(length).unwrap_or_default();
            (log.is_encrypted, log.has_meta) = (meta.bytes(5).is_some(), true);
            break;
        }
        Ok(log)
    }
}

impl Record {
    fn parse(at: Pointer, head: &[u8]) -> Option<Record> {
        let (end, mut rest) = (end_of(at, head)?, head.get(PREFIX_BYTES..)?);
        let header = Message::take(&mut rest)?;
        let len = take_length(&mut rest)?;
        let offset = at.offset.checked_add((head.len() - rest.len()) as u32)?;
        let action = match header.number(1)? as u32 {
            PUT => Action::Put(Pointer { offset, ..at }, len),
            TAKE => {
                let take = Message(rest.get(..len)?);
                Action::Take(Pointer::from(take.number(1)? << 32 | take.number(2)?))
            }
            ROLLBACK => Action::Rollback,
            COMMIT => Action::Commit,
            _ => return None,
        };
        (offset as usize + len + 1 == end as usize).then_some(Record {
            transaction: header.number(2)?,
            order: header.number(3)?,
            action,
            end,
        })
    }
}

fn end_of(at: Pointer, head: &[u8]) -> Option<u32> {
    let len = u32::from_be_bytes(*head.get(1..)?.first_chunk()?);
    at.offset.checked_add(PREFIX_BYTES as u32)?.checked_add(len)
}

fn id_of(path: &Path) -> Option<u32> {
    let digits = path.file_name()?.to_str()?.strip_prefix("log-")?;
    let id: i32 = digits.parse().ok()?;
    (id.to_string() == digits).then_some(id.try_into().ok()?)
}

fn cannot_read(path: &Path, what: &str) -> Failure {
    format!(
        "Flume's log {path:?} {what}, so flume-wal cannot read it. Have Flume deliver its backlog, \
         stop it, and move its `log-*` files away"
    )
    .into()
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    a.canonicalize()
        .is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

/// Up to `len` bytes of a file.
pub fn read_at(path: &Path, offset: u64, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    let read = wal::disk::read_at(&File::open(path)?, offset, &mut bytes)?;
    bytes.truncate(read);
    Ok(bytes)
}

/// What a file holds, which is nothing if it is absent.
pub fn read_if_there(path: &Path) -> Result<Vec<u8>, wal::Error> {
    match fs::read(path) {
        Err(error) if is_absent(&error) => Ok(Vec::new()),
        read => read.doing("read", path),
    }
}
