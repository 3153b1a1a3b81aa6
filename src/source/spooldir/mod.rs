//! The `spooldir` source: ships each file that is dropped into a directory, and then marks it done.

mod avro;
mod deserializer;
mod finish;
mod listing;
mod progress;
mod resume;
mod ship;
mod spool;
mod tracker;

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::lines::{BadBytes, Charset, Cr, Format};
use super::{FileOffset, Guarantee, Handover, Intake, Positions, Saved, Source, SourceError};
use crate::config::{Component, Declaration, Invalid, Property, Settings, choices};
use crate::java_regex::WholeRegex;
pub use avro::decode_container;
use deserializer::Deserializer;

const SPOOL_DIR: Property<PathBuf> =
    Property::new("spoolDir", "The directory that files are dropped into.");
const FILE_SUFFIX: Property<String> = Property::new(
    "fileSuffix",
    "What is added to the name of a finished file.",
)
.default(".COMPLETED");
const DELETE_POLICY: Property<DeletePolicy> = Property::new(
    "deletePolicy",
    "`immediate` deletes a finished file; `never` keeps it.",
)
.default("never");
const TRACKING_POLICY: Property<TrackingPolicy> = Property::new(
    "trackingPolicy",
    "How a file that is kept is marked as finished: by a `rename`, or by an empty file in `tracker_dir`.",
).default("rename");
const TRACKER_DIR: Property<PathBuf> = Property::new(
    "trackerDir",
    "Where those marks go, relative to `spoolDir`. Flume's position in a half-read file is taken over from here.",
)
.default(".flumespool");
const FILE_HEADER: Property<bool> =
    Property::new("fileHeader", "Whether a header gives the file's path.").default("false");
const FILE_HEADER_KEY: Property<String> =
    Property::new("fileHeaderKey", "The name of that header.").default("file");
const BASENAME_HEADER: Property<bool> =
    Property::new("basenameHeader", "Whether a header gives the file's name.").default("false");
const BASENAME_HEADER_KEY: Property<String> =
    Property::new("basenameHeaderKey", "The name of that header.").default("basename");
const INCLUDE: Property<WholeRegex> = Property::new(
    "includePattern",
    "A regular expression for the whole names of the files to read. All by default.",
);
const IGNORE: Property<WholeRegex> = Property::new(
    "ignorePattern",
    "One for the files and directories to leave alone, which wins.",
);
const RECURSIVE: Property<bool> = Property::new(
    "recursiveDirectorySearch",
    "Whether subdirectories are read too.",
)
.default("false");
const ORDER: Property<Order> = Property::new(
    "consumeOrder",
    "Which file is read first: `oldest`, `youngest` or `random`.",
)
.default("oldest");
const POLL_DELAY: Property<NonZeroU64> = Property::new(
    "pollDelay",
    "Milliseconds between looks at a file that is still being written, and between scans where \
     changes are not reported, as on NFS.",
)
.default("500");
const INPUT_CHARSET: Property<Charset> =
    Property::new("inputCharset", "The character set of files of lines.").default("UTF-8");
const DECODE_ERRORS: Property<BadBytes> = Property::new(
    "decodeErrorPolicy",
    "For bytes that are not valid in it: `FAIL` leaves the file where it is, from that line on; \
     `REPLACE` gives U+FFFD; `IGNORE` drops them.",
)
.default("FAIL");
const DESERIALIZER: Property<Kind> = Property::new(
    "deserializer",
    "`LINE`: an event for each line. `AVRO`: one for each record of a container file. `BLOB`, or \
     the class of Flume's BlobDeserializer: one for the whole file.",
)
.default("LINE");
const MAX_LINE_LENGTH: Property<NonZeroUsize> = Property::new(
    "deserializer.maxLineLength",
    "The most characters in one event; further ones start another. By default a line of up to \
     16 MiB stays whole.",
);
const BUFFER_MAX_LINE_LENGTH: Property<NonZeroUsize> =
    Property::new("bufferMaxLineLength", "An old name for that, which wins.");
const OUTPUT_CHARSET: Property<Charset> = Property::new(
    "deserializer.outputCharset",
    "The character set of the bodies.",
)
.default("UTF-8");
const SCHEMA_TYPE: Property<SchemaType> = Property::new(
    "deserializer.schemaType",
    "`HASH` sets the header `flume.avro.schema.hash`, `LITERAL` `flume.avro.schema.literal`.",
)
.default("HASH");
const MAX_BLOB_LENGTH: Property<NonZeroU64> = Property::new(
    "deserializer.maxBlobLength",
    "The most bytes in one event; further ones start another. A file that would need an event of \
     over 16 MiB is left where it is.",
);

pub(super) const SPOOLDIR: Component<Box<dyn Source>> = Component {
    name: "spooldir",
    class: "org.apache.flume.source.SpoolDirectorySource",
    doc: "Reads each file that is put into a directory, and then renames, deletes or marks it.",
    properties: &[
        SPOOL_DIR.declaration,
        FILE_SUFFIX.declaration,
        DELETE_POLICY.declaration,
        TRACKING_POLICY.declaration,
        TRACKER_DIR.declaration,
        FILE_HEADER.declaration,
        FILE_HEADER_KEY.declaration,
        BASENAME_HEADER.declaration,
        BASENAME_HEADER_KEY.declaration,
        INCLUDE.declaration,
        IGNORE.declaration,
        RECURSIVE.declaration,
        ORDER.declaration,
        POLL_DELAY.declaration,
        INPUT_CHARSET.declaration,
        DECODE_ERRORS.declaration,
        DESERIALIZER.declaration,
        MAX_LINE_LENGTH.declaration,
        BUFFER_MAX_LINE_LENGTH.declaration,
        OUTPUT_CHARSET.declaration,
        SCHEMA_TYPE.declaration,
        MAX_BLOB_LENGTH.declaration,
        Declaration::unused("batchSize", "No effect: batches size themselves."),
        Declaration::unused("maxBackoff", "No effect: a full channel is waited for."),
        Declaration::unused("bufferMaxLines", "No effect, as in Flume."),
    ],
    build,
};

struct Spooldir {
    dir: PathBuf,
    suffix: String,
    ending: Ending,
    tracker_dir: PathBuf,
    file_header: Option<String>,
    basename_header: Option<String>,
    include: Option<WholeRegex>,
    ignore: Option<WholeRegex>,
    recursive: bool,
    order: Order,
    poll_delay: Duration,
    deserializer: Deserializer,
}

/// What is done with a file once all of it is durable.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Rename,
    Delete,
    Mark,
}

#[derive(Clone, Copy, PartialEq)]
enum DeletePolicy {
    Never,
    Immediate,
}

#[derive(Clone, Copy, PartialEq)]
enum TrackingPolicy {
    Rename,
    TrackerDir,
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Oldest,
    Youngest,
    Random,
}

#[derive(Clone, Copy, PartialEq)]
enum SchemaType {
    Hash,
    Literal,
}

choices! {
    DeletePolicy { Never: "never", Immediate: "immediate" }
    TrackingPolicy { Rename: "rename", TrackerDir: "tracker_dir" }
    Order { Oldest: "oldest", Youngest: "youngest", Random: "random" }
    SchemaType { Hash: "HASH", Literal: "LITERAL" }
}

#[derive(Clone, Copy)]
enum Kind {
    Line,
    Avro,
    Blob,
}

fn build(settings: &Settings) -> Result<Box<dyn Source>, Invalid> {
    let ending = match (settings.get(&DELETE_POLICY), settings.get(&TRACKING_POLICY)) {
        (DeletePolicy::Immediate, _) => Ending::Delete,
        (_, TrackingPolicy::Rename) => Ending::Rename,
        (_, TrackingPolicy::TrackerDir) => Ending::Mark,
    };
    let suffix = settings.get(&FILE_SUFFIX);
    if suffix.contains(['/', '\0']) {
        settings.error(
            "fileSuffix",
            "`fileSuffix` is not part of a file name",
            "remove the `/`",
        );
    }
    let header = |wanted: &Property<bool>, key| settings.get(wanted).then(|| settings.get(key));
    let dir = settings
        .require(&SPOOL_DIR)
        .map(|dir| std::path::absolute(&dir).unwrap_or(dir));
    Ok(Box::new(Spooldir {
        suffix,
        ending,
        file_header: header(&FILE_HEADER, &FILE_HEADER_KEY),
        basename_header: header(&BASENAME_HEADER, &BASENAME_HEADER_KEY),
        include: settings.optional(&INCLUDE),
        ignore: settings.optional(&IGNORE),
        recursive: settings.get(&RECURSIVE),
        order: settings.get(&ORDER),
        poll_delay: Duration::from_millis(settings.get(&POLL_DELAY).get()),
        deserializer: deserializer(settings),
        tracker_dir: dir.clone()?.join(settings.get(&TRACKER_DIR)),
        dir: dir?.components().collect(),
    }))
}

fn deserializer(settings: &Settings) -> Deserializer {
    let length = settings.optional(&BUFFER_MAX_LINE_LENGTH);
    let length = length.or(settings.optional(&MAX_LINE_LENGTH));
    match settings.get(&DESERIALIZER) {
        Kind::Line => Deserializer::Lines(Box::new(Format {
            charset: Some(settings.get(&INPUT_CHARSET)),
            bad_bytes: settings.get(&DECODE_ERRORS),
            output: settings.get(&OUTPUT_CHARSET),
            keep_bom: true,
            cr: Cr::Stays,
            max_line_chars: length.map(NonZeroUsize::get),
            ..Format::default()
        })),
        Kind::Avro => Deserializer::Avro(settings.get(&SCHEMA_TYPE)),
        Kind::Blob => Deserializer::Blob(settings.optional(&MAX_BLOB_LENGTH)),
    }
}

impl Source for Spooldir {
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        spool::run(self, intake)
    }

    fn offsets(&self, saved: &Saved) -> Result<Vec<FileOffset>, String> {
        progress::offsets(self, saved)
    }

    fn set_offset(&self, saved: &Saved, path: &Path, position: u64) -> Result<Positions, String> {
        progress::set_offset(self, saved, path, position)
    }

    fn left_behind(&self, saved: Saved) -> Saved {
        progress::left_behind(self, saved)
    }

    fn handover(&self) -> Option<&dyn Handover> {
        Some(self)
    }
}

impl crate::config::Value for Kind {
    fn parse(text: &str) -> Result<Self, String> {
        let name = text.rsplit('.').next().unwrap_or(text).to_ascii_lowercase();
        match name.as_str() {
            "line" | "linedeserializer$builder" => Ok(Kind::Line),
            "avro" | "avroeventdeserializer$builder" => Ok(Kind::Avro),
            "blob" | "blobdeserializer$builder" => Ok(Kind::Blob),
            _ => Err("LINE, AVRO or BLOB".into()),
        }
    }
}
