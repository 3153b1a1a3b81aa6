//! The `TAILDIR` source: its properties, turned into options for the tailing engine.

mod handover;
mod position_file;

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::lines::{Charset, Container, Format, LongLines, Multiline};
use super::tail::{self, Group, Options, Pattern, Start};
use super::{
    Bequest, FileOffset, Guarantee, Handover, Intake, Positions, Saved, Source, SourceError,
};
use crate::config::{Component, Declaration, Invalid, Property, Settings, choices};
use crate::event::MAX_EVENT_BYTES;
use crate::java_regex::JavaRegex;
use position_file::PositionFile;

const GROUPS: Property<Vec<String>> = Property::new(
    "filegroups",
    "The names of the groups of files, separated by spaces.",
);
const GROUP: Property<Pattern> = Property::new(
    "filegroups.*",
    "A group's files: a directory, then a regular expression for the whole file name. \
     A directory's name may be a pattern, and `**` stands for any number of directories.",
);
const HEADER: Property<String> = Property::new(
    "headers.*",
    "`headers.GROUP.NAME` sets a header on a group's events.",
);
const POSITION_FILE: Property<PathBuf> = Property::new(
    "positionFile",
    "Flume's file of positions. The source goes on from those that Flume has left, and keeps it \
     current for other readers. If this is not set, `~/.flume/taildir_position.json` is read, and \
     only `handback` writes it.",
);
const WRITE_POS_INTERVAL: Property<u64> = Property::new(
    "writePosInterval",
    "Milliseconds between updates of `positionFile`.",
)
.default("3000");
const FILE_HEADER: Property<bool> =
    Property::new("fileHeader", "Whether a header gives the file's path.").default("false");
const FILE_HEADER_KEY: Property<String> =
    Property::new("fileHeaderKey", "The name of that header.").default("file");
const BYTE_OFFSET_HEADER: Property<bool> = Property::new(
    "byteOffsetHeader",
    "Whether the header `byteoffset` gives where the line starts.",
)
.default("false");
const SKIP_TO_END: Property<bool> = Property::new(
    "skipToEnd",
    "Whether to skip what the files hold when a group runs for the first time.",
)
.default("false");
const IDLE_TIMEOUT: Property<u64> = Property::new(
    "idleTimeout",
    "Milliseconds until a quiet file is closed; a change opens it again.",
)
.default("120000");
const POLL_INTERVAL: Property<NonZeroU64> = Property::new(
    "backoffSleepIncrement",
    "Milliseconds between scans where changes are not reported, as on NFS.",
)
.default("1000");
const SCAN_INTERVAL: Property<NonZeroU64> = Property::new(
    "maxBackoffSleep",
    "Milliseconds between scans where they are. Very many files are scanned less often.",
)
.default("5000");
const CHARSET: Property<Charset> = Property::new(
    "inputCharset",
    "The files' character set, from which lines are turned into UTF-8. If this is not set, bytes \
     pass unchanged.",
);
const MAX_LINE_BYTES: Property<usize> = Property::new(
    "maxLineBytes",
    "The most bytes in one event, from 16 up to the default.",
)
.default("16777216");
const LONG_LINES: Property<LongLines> = Property::new(
    "longLines",
    "`split` a longer line into several events, or `truncate` it. Both set `flume.line.piece`.",
)
.default("split");
const CONTAINER: Property<Container> = Property::new(
    "containerFormat",
    "`cri`, `docker` or `auto`: takes lines out of a container runtime's records, joins their \
     fragments, and sets the headers `stream` and `time`.",
);
const MULTILINE_PATTERN: Property<JavaRegex> = Property::new(
    "multiline.pattern",
    "A regular expression. A line in which it is found is joined to a neighbour.",
);
const MULTILINE_NEGATE: Property<bool> = Property::new(
    "multiline.negate",
    "Whether to join the lines in which it is not found instead.",
)
.default("false");
const MULTILINE_JOIN: Property<Neighbour> = Property::new(
    "multiline.joinTo",
    "Which neighbour: the `previous` line or the `next`.",
)
.default("previous");
const MULTILINE_MAX_LINES: Property<NonZeroUsize> = Property::new(
    "multiline.maxLines",
    "The most lines in one event; further ones start another.",
)
.default("10000");
const MULTILINE_TIMEOUT: Property<NonZeroU64> = Property::new(
    "multiline.timeout",
    "Milliseconds that the last event, or a container's fragment, waits for more.",
)
.default("3000");
const MAX_DELETED_BYTES: Property<u64> = Property::new(
    "maxDeletedBytes",
    "The most unread bytes that deleted files may keep on disk by staying open. Beyond it the \
     oldest are given up, and reported. No limit by default.",
);

pub const TAILDIR: Component<Box<dyn Source>> = Component {
    name: "TAILDIR",
    class: "org.apache.flume.source.taildir.TaildirSource",
    doc: "Follows growing files through rotation, one event for each line.",
    properties: &[
        GROUPS.declaration,
        GROUP.declaration,
        HEADER.declaration,
        POSITION_FILE.declaration,
        WRITE_POS_INTERVAL.declaration,
        FILE_HEADER.declaration,
        FILE_HEADER_KEY.declaration,
        BYTE_OFFSET_HEADER.declaration,
        SKIP_TO_END.declaration,
        IDLE_TIMEOUT.declaration,
        POLL_INTERVAL.declaration,
        SCAN_INTERVAL.declaration,
        CHARSET.declaration,
        MAX_LINE_BYTES.declaration,
        LONG_LINES.declaration,
        CONTAINER.declaration,
        MULTILINE_PATTERN.declaration,
        MULTILINE_NEGATE.declaration,
        MULTILINE_JOIN.declaration,
        MULTILINE_MAX_LINES.declaration,
        MULTILINE_TIMEOUT.declaration,
        MAX_DELETED_BYTES.declaration,
        Declaration::unused("batchSize", "No effect: batches size themselves."),
        Declaration::unused("maxBatchCount", "No effect: files always take turns."),
        Declaration::unused("cachePatternMatching", "No effect: changes are reported."),
    ],
    build,
};

struct Taildir {
    options: Arc<Options>,
    position_file: Option<PathBuf>,
    /// Whether that is Flume's default, which all of a user's sources share.
    is_shared: bool,
    /// The groups' directories as Flume spells them, which its positions must match to the letter.
    directories: Vec<PathBuf>,
    write_interval: Duration,
}

#[derive(PartialEq)]
enum Neighbour {
    Previous,
    Next,
}

fn build(settings: &Settings) -> Result<Box<dyn Source>, Invalid> {
    let (groups, format) = (groups(settings), format(settings));
    let header_key = settings.get(&FILE_HEADER_KEY);
    let options = Options {
        file_header: settings.get(&FILE_HEADER).then_some(header_key),
        start: match settings.get(&SKIP_TO_END) {
            true => Start::LastLines(0),
            false => Start::AfterBytes(0),
        },
        idle_timeout: millis(settings.get(&IDLE_TIMEOUT)),
        join_timeout: millis(settings.get(&MULTILINE_TIMEOUT).get()),
        poll_interval: millis(settings.get(&POLL_INTERVAL).get()),
        scan_interval: millis(settings.get(&SCAN_INTERVAL).get()),
        max_deleted_bytes: settings.optional(&MAX_DELETED_BYTES).unwrap_or(u64::MAX),
        groups: groups?,
        format: format?,
        ..Options::new([])
    };
    let own = settings.optional(&POSITION_FILE);
    let shared = || {
        Some(
            settings
                .flume_directory("positionFile")?
                .join("taildir_position.json"),
        )
    };
    let names = settings.each(&GROUP).into_keys();
    let written = names.filter_map(|name| settings.peek(&format!("filegroups.{name}")));
    let here = std::env::current_dir().unwrap_or_default();
    Ok(Box::new(Taildir {
        options: Arc::new(options),
        is_shared: own.is_none(),
        position_file: own.or_else(shared),
        directories: written.map(|text| spelt_by_java(&here, text)).collect(),
        write_interval: millis(settings.get(&WRITE_POS_INTERVAL)),
    }))
}

/// The directory of a group's pattern: absolute, with single slashes, and with any `.` left in.
fn spelt_by_java(here: &Path, pattern: &str) -> PathBuf {
    let mut names = Vec::from_iter(pattern.split('/').filter(|name| !name.is_empty()));
    names.pop();
    let mut dir = PathBuf::from(if pattern.starts_with('/') {
        Path::new("/")
    } else {
        here
    });
    dir.extend(names);
    dir
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn groups(settings: &Settings) -> Result<Vec<Group>, Invalid> {
    let mut patterns = settings.each(&GROUP);
    let headers = settings.each(&HEADER);
    let mut group = |name: &String| {
        let pattern = patterns.remove(name).unwrap_or_else(|| {
            let message = format!("the group `{name}` has no files");
            let remedy = format!("add `filegroups.{name} = DIRECTORY/PATTERN`");
            Err(settings.error("filegroups", message, remedy))
        });
        let own = headers.iter().filter_map(|(key, value)| {
            let header = key.strip_prefix(name)?.strip_prefix('.')?;
            Some((header.to_owned(), value.as_deref().ok()?.into()))
        });
        let headers = own.collect();
        pattern.map(|pattern| Group { pattern, headers })
    };
    let names = settings.require(&GROUPS)?;
    let groups: Vec<_> = names.iter().map(&mut group).collect();
    let unlisted = patterns.keys().map(|name| format!("filegroups.{name}"));
    let listed = |key: &&String| {
        names
            .iter()
            .any(|name| key.starts_with(&format!("{name}.")))
    };
    let unused = headers.keys().filter(|key| !listed(key));
    for key in unlisted.chain(unused.map(|key| format!("headers.{key}"))) {
        let message = format!("`{key}` is ignored, as `filegroups` lists no such group");
        settings.warn(&key, message, "list the group, or remove the line");
    }
    groups.into_iter().collect()
}

fn format(settings: &Settings) -> Result<Format, Invalid> {
    let multiline = settings
        .optional(&MULTILINE_PATTERN)
        .map(|pattern| Multiline {
            pattern,
            negate: settings.get(&MULTILINE_NEGATE),
            joins_next: settings.get(&MULTILINE_JOIN) == Neighbour::Next,
            max_lines: settings.get(&MULTILINE_MAX_LINES).get(),
        });
    let format = Format {
        charset: settings.optional(&CHARSET),
        max_line_bytes: settings.get(&MAX_LINE_BYTES),
        long_lines: settings.get(&LONG_LINES),
        container: settings.optional(&CONTAINER),
        offset_header: settings.get(&BYTE_OFFSET_HEADER),
        multiline,
        ..Format::default()
    };
    if !(16..=MAX_EVENT_BYTES).contains(&format.max_line_bytes) {
        let remedy = format!("write a number from 16 to {MAX_EVENT_BYTES}");
        return Err(settings.error("maxLineBytes", "`maxLineBytes` is out of range", remedy));
    }
    Ok(format)
}

impl Source for Taildir {
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        tail::run(&self.options, intake, &mut PositionFile::new(self, intake))
    }

    fn offsets(&self, saved: &Saved) -> Result<Vec<FileOffset>, String> {
        tail::offsets(&self.options, saved)
    }

    fn set_offset(&self, saved: &Saved, path: &Path, position: u64) -> Result<Positions, String> {
        tail::set_offset(&self.options, saved, path, position)
    }

    fn left_behind(&self, saved: Saved) -> Saved {
        tail::left_behind(&self.options, saved)
    }

    fn will_take_over(&self, name: &str, saved: &Saved, bequest: &Bequest) -> bool {
        let adoption = tail::Adoption::new(&self.options, name, saved, bequest);
        !adoption.taken.is_empty()
    }

    fn handover(&self) -> Option<&dyn Handover> {
        Some(self)
    }
}

choices! { Neighbour { Previous: "previous", Next: "next" } }
