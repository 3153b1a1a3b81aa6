//! Flume's types of channel. All are the same log; they differ in the properties that limit it.

use std::num::NonZeroU64;
use std::path::PathBuf;

use wal::Limits;

use crate::config::{Component, Declaration, Invalid, Property, Settings};
use crate::declarations;

pub(super) const DEFAULT_MAX_BYTES: u64 = 2 << 30;
const MIN_MAX_BYTES: u64 = 4 << 20;
const CACHE_BYTES: usize = 16 << 20;

/// Where a channel lives and how much it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChannelSettings {
    /// The most events that may wait.
    pub capacity: Option<u64>,
    /// The limits of its log.
    pub limits: Limits,
    /// The most that the front cache holds.
    pub cache_bytes: usize,
    /// The same in events.
    pub cache_events: usize,
    /// The most dead letters.
    pub dead_letter_capacity: u64,
    /// Where its log may be, if not in the store.
    pub data_dirs: Vec<PathBuf>,
    /// Where its checkpoint is, if not in the store.
    pub checkpoint_dir: Option<PathBuf>,
    /// The time between checkpoints.
    pub checkpoint_interval_ms: u64,
    /// Whether a clean stop writes one.
    pub checkpoint_on_close: bool,
    /// Where Flume keeps the events of such a channel, if in a form that we take over.
    pub flume_dirs: Option<FlumeDirs>,
}

/// The directories of Flume's file channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlumeDirs {
    /// Those of its logs.
    pub data: Vec<PathBuf>,
    /// That of its checkpoint.
    pub checkpoint: PathBuf,
}

/// The settings of a channel for which the configuration sets nothing.
impl Default for ChannelSettings {
    fn default() -> Self {
        read(&Settings::new(&[], &Default::default()), None).expect("the defaults are valid")
    }
}

const MAX_BYTES: Property<u64> = Property::new(
    "maxBytes",
    "The most disk space that the log takes, 4 MiB or more. The default is 2 GiB, or no limit \
     where the file limits the number of events.",
);
const MIN_FREE: Property<u64> = Property::new(
    "minimumRequiredSpace",
    "Bytes that must stay free on the log's volume. The default is the smaller of 500 MiB and 5%.",
);
const DEAD_LETTERS: Property<u64> = Property::new(
    "deadLetterCapacity",
    "Dead letters at which a further one holds the channel up. The batch that reaches it is kept whole.",
)
.default("1000000");
const DATA_DIRS: Property<String> = Property::new(
    "dataDirs",
    "Directories, separated by commas. The log is a subfolder of the one that has it, or else of the first.",
);
const CHECKPOINT_DIR: Property<PathBuf> = Property::new(
    "checkpointDir",
    "The checkpoint is a subfolder of this directory.",
);
const CHECKPOINT_INTERVAL: Property<NonZeroU64> =
    Property::new("checkpointInterval", "Milliseconds between checkpoints.").default("30000");
const CHECKPOINT_ON_CLOSE: Property<bool> = Property::new(
    "checkpointOnClose",
    "Whether a clean stop writes a checkpoint.",
)
.default("true");
const ENCRYPTION: Property<String> = Property::new(
    "encryption.*",
    "Refused: the log is not encrypted. Use an encrypted volume.",
);
const BYTE_CAPACITY: Property<usize> = Property::new(
    "byteCapacity",
    "Caps the front cache, which holds at most 16 MiB; 0 leaves it at that.",
);
const CAPACITY: Property<i64> = Property::new(
    "capacity",
    "The most events that wait; no limit unless it is above 0.",
);
const MEMORY_CAPACITY: Property<usize> =
    Property::new("memoryCapacity", "Caps the front cache, in events.");
const OVERFLOW_CAPACITY: Property<i64> =
    Property::new("overflowCapacity", CAPACITY.declaration.doc);
const JDBC_CAPACITY: Property<i64> = Property::new("maximum.capacity", CAPACITY.declaration.doc);
const OLD_JDBC_CAPACITY: Property<i64> = Property::new(
    "org.apache.flume.channel.jdbc.maximum.capacity",
    "The old name of `maximum.capacity`.",
);

const ALWAYS_SYNCED: &str = "No effect: every commit is synced.";
const NO_BACKUP: &str = "No effect: the log itself can replace a lost checkpoint.";
const ONE_REPLAY: &str = "No effect: there is one way to replay.";
const NO_HEAP: &str = "No effect: the backlog is on disk.";
const NO_DATABASE: &str = "No effect: there is no database.";

/// The properties of every type.
pub const COMMON: [Declaration; 11] = [
    MAX_BYTES.declaration,
    MIN_FREE.declaration,
    DEAD_LETTERS.declaration,
    DATA_DIRS.declaration,
    CHECKPOINT_DIR.declaration,
    CHECKPOINT_INTERVAL.declaration,
    CHECKPOINT_ON_CLOSE.declaration,
    BYTE_CAPACITY.declaration,
    ENCRYPTION.declaration,
    Declaration::unused("transactionCapacity", "No effect: batches size themselves."),
    Declaration::unused(
        "keep-alive",
        "No effect: a full channel makes its sources wait.",
    ),
];

const OF_MEMORY: [Declaration; 2] = [
    Declaration::unused("capacity", NO_HEAP),
    Declaration::unused("byteCapacityBufferPercentage", NO_HEAP),
];

const OF_FILE: [Declaration; 8] = [
    Declaration::unused(
        "maxFileSize",
        "No effect: segments size themselves, up to 16 MiB.",
    ),
    Declaration::unused("fsyncPerTransaction", ALWAYS_SYNCED),
    Declaration::unused("fsyncInterval", ALWAYS_SYNCED),
    Declaration::unused(
        "useDualCheckpoints",
        "Only keeps the checkpoint out of `checkpointDir`, which Flume would copy. The log itself can replace a lost one.",
    ),
    Declaration::unused("backupCheckpointDir", NO_BACKUP),
    Declaration::unused("compressBackupCheckpoint", NO_BACKUP),
    Declaration::unused("use-log-replay-v1", ONE_REPLAY),
    Declaration::unused("use-fast-replay", ONE_REPLAY),
];

const OF_SPILLABLE: [Declaration; 5] = [
    MEMORY_CAPACITY.declaration,
    OVERFLOW_CAPACITY.declaration,
    Declaration::unused("overflowTimeout", NO_HEAP),
    Declaration::unused("overflowDeactivationThreshold", NO_HEAP),
    Declaration::unused("avgEventSize", NO_HEAP),
];

const OF_JDBC: [Declaration; 10] = [
    JDBC_CAPACITY.declaration,
    OLD_JDBC_CAPACITY.declaration,
    Declaration::unused("db.*", NO_DATABASE),
    Declaration::unused("driver.*", NO_DATABASE),
    Declaration::unused("create.*", NO_DATABASE),
    Declaration::unused("sysprop.*", NO_DATABASE),
    Declaration::unused("connection.properties.file", NO_DATABASE),
    Declaration::unused("transaction.isolation", NO_DATABASE),
    Declaration::unused("maximum.connections", NO_DATABASE),
    Declaration::unused("org.apache.flume.channel.jdbc.*", NO_DATABASE),
];

/// The built-in types.
pub const TYPES: &[Component<ChannelSettings>] = &[
    Component {
        name: "memory",
        class: "org.apache.flume.channel.MemoryChannel",
        doc: "The log, as durable as any other channel.",
        properties: declarations![COMMON, OF_MEMORY],
        build: |settings| read(settings, None),
    },
    Component {
        name: "file",
        class: "org.apache.flume.channel.file.FileChannel",
        doc: "The log, limited by `capacity` where that is set.",
        properties: declarations![COMMON, [CAPACITY.declaration], OF_FILE],
        build: |settings| read_file(settings, settings.optional(&CAPACITY)),
    },
    Component {
        name: "spillablememory",
        class: "org.apache.flume.channel.SpillableMemoryChannel",
        doc: "The log, limited by `overflowCapacity` where that is set.",
        properties: declarations![COMMON, OF_SPILLABLE, OF_MEMORY, OF_FILE],
        build: |settings| {
            let cache_events = settings.optional(&MEMORY_CAPACITY).unwrap_or(usize::MAX);
            let channel = read_file(settings, settings.optional(&OVERFLOW_CAPACITY))?;
            Ok(ChannelSettings {
                cache_events,
                ..channel
            })
        },
    },
    Component {
        name: "jdbc",
        class: "org.apache.flume.channel.jdbc.JdbcChannel",
        doc: "The log, limited by `maximum.capacity` where that is set.",
        properties: declarations![COMMON, OF_JDBC],
        build: |settings| {
            let capacity = settings.optional(&JDBC_CAPACITY);
            read(settings, capacity.or(settings.optional(&OLD_JDBC_CAPACITY)))
        },
    },
];

/// Reads [`COMMON`], for a channel that holds at most `capacity` events if that is above 0.
pub fn read(settings: &Settings, capacity: Option<i64>) -> Result<ChannelSettings, Invalid> {
    let capacity = capacity.filter(|&events| events > 0).map(i64::unsigned_abs);
    let max_bytes = settings.optional(&MAX_BYTES);
    let data_dirs = settings.optional(&DATA_DIRS).unwrap_or_default();
    let data_dirs = data_dirs
        .split(',')
        .map(str::trim)
        .filter(|dir| !dir.is_empty());
    let cache_bytes = settings.optional(&BYTE_CAPACITY).filter(|&bytes| bytes > 0);
    let channel = ChannelSettings {
        capacity,
        limits: Limits {
            max_bytes: max_bytes.or(capacity.is_none().then_some(DEFAULT_MAX_BYTES)),
            min_free_bytes: settings.optional(&MIN_FREE),
            ..Limits::default()
        },
        cache_bytes: cache_bytes.unwrap_or(CACHE_BYTES).min(CACHE_BYTES),
        cache_events: usize::MAX,
        dead_letter_capacity: settings.get(&DEAD_LETTERS),
        data_dirs: data_dirs.map(PathBuf::from).collect(),
        checkpoint_dir: settings.optional(&CHECKPOINT_DIR),
        checkpoint_interval_ms: settings.get(&CHECKPOINT_INTERVAL).get(),
        checkpoint_on_close: settings.get(&CHECKPOINT_ON_CLOSE),
        flume_dirs: None,
    };
    let mut checked = Ok(channel);
    if max_bytes.is_some_and(|bytes| bytes < MIN_MAX_BYTES) {
        let remedy = format!("write {MIN_MAX_BYTES} or more");
        checked = Err(settings.error("maxBytes", "`maxBytes` leaves no room for events", remedy));
    }
    if let Some(key) = settings.each(&ENCRYPTION).keys().next() {
        checked = Err(settings.error(
            &format!("encryption.{key}"),
            "flume-wal does not encrypt its log, and will not store in the clear what you asked to have encrypted",
            "put the channel on an encrypted volume, and remove the `encryption.` keys",
        ));
    }
    checked
}

/// As [`read`], for a type that Flume keeps in the files of its file channel.
fn read_file(settings: &Settings, capacity: Option<i64>) -> Result<ChannelSettings, Invalid> {
    let mut channel = read(settings, capacity)?;
    let default = |key, name| {
        Some(
            settings
                .flume_directory(key)?
                .join("file-channel")
                .join(name),
        )
    };
    let mut data = channel.data_dirs.clone();
    data.extend(
        data.is_empty()
            .then(|| default("dataDirs", "data"))
            .flatten(),
    );
    let checkpoint = channel.checkpoint_dir.clone();
    let checkpoint = checkpoint.or_else(|| default("checkpointDir", "checkpoint"));
    let checkpoint = checkpoint.or(data.first().cloned());
    channel.flume_dirs = checkpoint.map(|checkpoint| FlumeDirs { data, checkpoint });
    // Flume copies each entry of that directory, and fails at a folder.
    if settings
        .peek("useDualCheckpoints")
        .is_some_and(|it| it.eq_ignore_ascii_case("true"))
    {
        channel.checkpoint_dir = None;
    }
    Ok(channel)
}
