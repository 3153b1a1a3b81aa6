//! The `file_roll` sink: appends to a local file, and starts another at a fixed rate.
//!
//! A claim says which bytes belong at which offset of which file, so writing them twice is harmless.

mod extent;
mod header;
mod names;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use rustix::io::Errno;
use wal::Context;
use wal::disk::{Access, Disk, File, Open, create_dirs};

use super::page_cache;
use super::serializer::{self, Serializer};
use super::{Appetite, Counter, Events, Failure, Guarantee, OpenClaim, Outcome, Sink, Stage};
use crate::config::{Component, Declaration, Invalid, Property, Settings};
use crate::declarations;
use extent::{Content, Extent};
use names::{Names, PathManager};

const DIRECTORY: Property<PathBuf> = Property::new(
    "sink.directory",
    "The directory for the files. It is created if it is missing.",
);
const ROLL_INTERVAL: Property<u64> = Property::new(
    "sink.rollInterval",
    "Seconds between new files; 0 means one file for each start.",
)
.default("30");
const SERIALIZER: serializer::Properties = serializer::Properties::named([
    "sink.serializer",
    "sink.serializer.appendNewline",
    "sink.serializer.compressionCodec",
    "sink.serializer.syncIntervalBytes",
]);
const PATH_MANAGER: Property<PathManager> = Property::new(
    "sink.pathManager",
    "`DEFAULT` names files `<ms at start>-<n>`, and `ROLLTIME` names them `<yyyyMMddHHmmss>-<n>`.",
)
.default("DEFAULT");
const PREFIX: Property<String> = Property::new("sink.pathManager.prefix", "Goes before each name.");
const EXTENSION: Property<String> = Property::new(
    "sink.pathManager.extension",
    "Goes after each name and a dot.",
);

const OWN: [Declaration; 6] = [
    DIRECTORY.declaration,
    ROLL_INTERVAL.declaration,
    PATH_MANAGER.declaration,
    PREFIX.declaration,
    EXTENSION.declaration,
    Declaration::unused("sink.batchSize", "No effect: batches size themselves."),
];

pub const FILE_ROLL: Component<Box<dyn Sink>> = Component {
    name: "file_roll",
    class: "org.apache.flume.sink.RollingFileSink",
    doc: "Writes events to local files, and syncs them. As in Flume, each interval has a file even if it has no event.",
    properties: declarations![OWN, SERIALIZER.declarations()],
    build,
};

struct FileRoll {
    directory: PathBuf,
    interval_ms: u64,
    serializer: Serializer,
    names: Names,
    current: Option<Output>,
    roll_at_ms: Option<u64>,
    /// What each open claim is to write.
    staged: VecDeque<(Extent, Vec<Bytes>)>,
}

/// The file being written.
struct Output {
    file: Arc<dyn File>,
    path: PathBuf,
    inode: u64,
    serializer: Serializer,
    /// Its length, and what that will be once all open claims are finished.
    written: u64,
    claimed: u64,
}

fn build(settings: &Settings) -> Result<Box<dyn Sink>, Invalid> {
    let interval_ms = settings.get(&ROLL_INTERVAL).min(u32::MAX.into()) * 1000;
    let serializer = SERIALIZER.read(settings);
    let names = Names::new(
        settings.get(&PATH_MANAGER),
        settings.optional(&PREFIX),
        settings.optional(&EXTENSION),
    );
    let directory = settings.require(&DIRECTORY)?;
    Ok(Box::new(FileRoll {
        // A claim must find its file even if the agent restarts in another directory.
        directory: std::path::absolute(&directory).unwrap_or(directory),
        interval_ms,
        serializer,
        names,
        current: None,
        roll_at_ms: None,
        staged: VecDeque::new(),
    }))
}

impl Sink for FileRoll {
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn appetite(&self, disk: &dyn Disk) -> Appetite {
        // On a disk that the log shares and has nearly filled, small claims still fit and free it.
        let free_bytes = disk
            .space(&self.directory)
            .map_or(u64::MAX, |space| space.free_bytes);
        let usual = Appetite::default();
        Appetite {
            bytes: (free_bytes / 8).min(usual.bytes as u64) as usize,
            ..usual
        }
    }

    fn stage(&mut self, events: Events, stage: &mut Stage) -> Result<(), Failure> {
        let disk = &**stage.disk();
        if self.staged.is_empty()
            && !self
                .current
                .as_ref()
                .is_some_and(|file| file.is_untouched(disk))
        {
            self.current = Some(self.create(stage)?);
        }
        let output = self.current.as_mut().ok_or("no file is open")?;
        let parts = output.serializer.serialize(events.batches())?;
        let extent = Extent {
            path: OsString::from(&output.path).into_vec(),
            inode: output.inode,
            offset: output.claimed,
            content: Content::of(&parts),
            serializer: output.serializer,
        };
        // Failing before the claim leaves the events free to go to another sink. No space is taken
        // yet: with no claim on record, nothing would fill it or give it back after a kill.
        let needed = output.claimed - output.written + extent.content.len;
        if !disk.has_room(&self.directory, needed) {
            Err(std::io::Error::from(Errno::NOSPC)).doing("write", &output.path)?;
        }
        output.claimed += extent.content.len;
        stage.claim(events.numbers().clone(), extent.token());
        self.staged.push_back((extent, parts));
        Ok(())
    }

    fn finish(&mut self, claim: &mut OpenClaim) -> Result<Outcome, Failure> {
        let Some((extent, parts)) = self.staged.pop_front() else {
            return extent::finish_again(claim, &self.directory);
        };
        self.current
            .take_if(|output| !output.is_untouched(&**claim.disk()));
        let Some(output) = &mut self.current else {
            // Nothing of this claim or of a later one was written, and all go to a new file.
            return Ok(Outcome::NotDone);
        };
        extent.fill(&*output.file, &parts)?;
        output.written += extent.content.len;
        page_cache::trim(&*output.file, extent.offset..output.written);
        Ok(Outcome::Done)
    }

    fn reset(&mut self) {
        // The file stays in use if finishing the open claims brings it to the length they claimed.
        self.staged.clear();
        if let Some(output) = &mut self.current {
            output.written = output.claimed;
        }
    }

    fn due_ms(&self) -> Option<u64> {
        self.current.as_ref().map_or(Some(0), |_| self.roll_at_ms)
    }

    fn tick(&mut self, stage: &mut Stage) -> Result<(), Failure> {
        let disk = &**stage.disk();
        self.current = None;
        self.current = Some(self.create(stage)?);
        if self.interval_ms > 0 {
            let now = disk.ticks_ms();
            let late_ms = now.saturating_sub(self.roll_at_ms.unwrap_or(now)) % self.interval_ms;
            self.roll_at_ms = Some(now + self.interval_ms - late_ms);
        }
        Ok(())
    }
}

impl FileRoll {
    /// Creates the next file, and never takes over one that exists.
    fn create(&mut self, stage: &Stage) -> Result<Output, Failure> {
        let disk = &**stage.disk();
        header::keep_promise(stage)?;
        let serializer = self.serializer.for_new_file(disk);
        let header = serializer.header();
        let (path, file) = loop {
            let mut path = self.directory.join("").into_os_string();
            path.push(self.names.next(disk.wall_ms()));
            let path = PathBuf::from(path);
            create_dirs(
                disk,
                path.parent().unwrap_or(&self.directory),
                Access::Shared,
            )?;
            if let Some(header) = &header {
                if disk.stat(&path).is_ok() {
                    self.names.used();
                    continue;
                }
                header::promise(stage, &path, header)?;
            }
            match disk.open(&path, Open::Create(Access::Shared)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => self.names.used(),
                created => break (path.clone(), created.doing("create", &path)?),
            }
        };
        self.names.used();
        // A claim names the file, so the name must outlast a power cut first.
        let parent = path.parent().unwrap_or(&self.directory);
        disk.sync_dir(parent).doing("sync", parent)?;
        header::keep_promise(stage)?;
        // Flume counts files as connections. Each closes the one before it.
        let before = stage.meter().read().count(Counter::ConnectionCreatedCount);
        stage
            .meter()
            .set(Counter::ConnectionCreatedCount, before + 1);
        stage.meter().set(Counter::ConnectionClosedCount, before);
        let written = header.map_or(0, |header| header.len() as u64);
        Ok(Output {
            serializer,
            inode: file.stat().doing("read", &path)?.inode,
            file,
            path,
            written,
            claimed: written,
        })
    }
}

impl Output {
    /// Whether nobody has removed, replaced, truncated or added to the file. Events that went on
    /// into a removed file would be lost.
    fn is_untouched(&self, disk: &dyn Disk) -> bool {
        let stat = disk.stat(&self.path);
        stat.is_ok_and(|stat| stat.inode == self.inode && stat.bytes == self.written)
    }
}
