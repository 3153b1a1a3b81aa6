//! The sink's properties, and how it is built from them.

use std::num::{NonZeroU8, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::buckets::Rolling;
use super::file::Capacity;
use super::format::{self, Format};
use super::fs::{Access, Volumes};
use super::hadoop_conf::HadoopConf;
use super::location::{Location, Volume};
use super::names::{Layout, SEPARATOR};
use super::routing::Router;
use super::{Hdfs, MAX_NEW_FILES, Open};
use crate::config::{Component, Declaration, Invalid, Property, Settings, Value};
use crate::declarations;
use crate::escapes::{Clock, RoundUnit, Template};
use crate::sink::Sink;

const PATH: Property<Uri> = Property::new(
    "hdfs.path",
    "The directory, with escapes: `hdfs://`, `viewfs://`, `s3a://`, `s3n://`, `s3://` or `file://`. Without a scheme it is on `fs.defaultFS`, or else on the local disk.",
);
const FILE_PREFIX: Property<Template> = Property::new(
    "hdfs.filePrefix",
    "Starts each name, with escapes. A dot and a number follow.",
)
.default("FlumeData");
const FILE_SUFFIX: Property<String> = Property::new(
    "hdfs.fileSuffix",
    "Ends each name, in place of the codec's extension.",
);
const IN_USE_PREFIX: Property<String> =
    Property::new("hdfs.inUsePrefix", "Goes before the name of an open file.");
const IN_USE_SUFFIX: Property<String> =
    Property::new("hdfs.inUseSuffix", "Goes after the name of an open file.").default(".tmp");
const EMPTY_IN_USE_SUFFIX: Property<bool> = Property::new(
    "hdfs.emptyInUseSuffix",
    "True leaves the in-use suffix out.",
)
.default("false");
const ROLL_INTERVAL: Property<i64> = Property::new(
    "hdfs.rollInterval",
    "Seconds after which a file is closed; 0 is never.",
)
.default("30");
const ROLL_SIZE: Property<i64> = Property::new(
    "hdfs.rollSize",
    "Bytes of bodies, before compression, at which a file is closed; 0 is no limit.",
)
.default("1024");
const ROLL_COUNT: Property<i64> = Property::new(
    "hdfs.rollCount",
    "Events at which a file is closed; 0 is no limit.",
)
.default("10");
const IDLE_TIMEOUT: Property<i64> = Property::new(
    "hdfs.idleTimeout",
    "Seconds without an event after which a file is closed; 0 is never.",
)
.default("0");
const MAX_OPEN_FILES: Property<NonZeroUsize> = Property::new(
    "hdfs.maxOpenFiles",
    "Beyond this many, the least recently used file is closed.",
)
.default("5000");
const ROUND: Property<bool> =
    Property::new("hdfs.round", "Whether the time in escapes is rounded down.").default("false");
const ROUND_UNIT: Property<Unit> =
    Property::new("hdfs.roundUnit", "`second`, `minute` or `hour`.").default("second");
const ROUND_VALUE: Property<u64> = Property::new(
    "hdfs.roundValue",
    "The unit is rounded to a multiple of this: 1 to 60, or to 24 for hours.",
)
.default("1");
const TIME_ZONE: Property<TimeZone> = Property::new(
    "hdfs.timeZone",
    "Java's id of the zone for escapes. The default is `-Duser.timezone`, or else the local zone.",
);
const USE_LOCAL_TIME: Property<bool> = Property::new(
    "hdfs.useLocalTimeStamp",
    "True gives escapes the time of ingest, as for an event that has no `timestamp` header.",
)
.default("false");
const CALL_TIMEOUT: Property<u64> = Property::new(
    "hdfs.callTimeout",
    "Milliseconds for one operation on HDFS or S3; 0 is no limit.",
)
.default("30000");
const THREADS: Property<NonZeroUsize> = Property::new(
    "hdfs.threadsPoolSize",
    "How many files are worked on at once.",
)
.default("10");
const PRINCIPAL: Property<String> = Property::new(
    "hdfs.kerberosPrincipal",
    "The Kerberos principal. `_HOST` stands for this machine.",
);
const KEYTAB: Property<String> =
    Property::new("hdfs.kerberosKeytab", "The file with the principal's key.");
const PROXY_USER: Property<String> = Property::new(
    "hdfs.proxyUser",
    "The user on whose behalf files are written to HDFS.",
);
const CONF_DIR: Property<PathBuf> = Property::new(
    "hdfs.confDir",
    "The directory of `core-site.xml` and `hdfs-site.xml`. The default is the first that has one of: `--conf`, `$HADOOP_CONF_DIR`, `$HADOOP_HOME/etc/hadoop`, `/etc/hadoop/conf`.",
);

/// To show what was written costs a NameNode a sync, so events are held for longer there.
const LOCAL_HOLD_MS: u64 = 200;
const REMOTE_HOLD_MS: u64 = 500;

const RETRIED: &str = "No effect: whatever fails is tried again, for ever.";

const OWN: [Declaration; 28] = [
    PATH.declaration,
    FILE_PREFIX.declaration,
    FILE_SUFFIX.declaration,
    IN_USE_PREFIX.declaration,
    IN_USE_SUFFIX.declaration,
    EMPTY_IN_USE_SUFFIX.declaration,
    ROLL_INTERVAL.declaration,
    ROLL_SIZE.declaration,
    ROLL_COUNT.declaration,
    IDLE_TIMEOUT.declaration,
    MAX_OPEN_FILES.declaration,
    ROUND.declaration,
    ROUND_UNIT.declaration,
    ROUND_VALUE.declaration,
    TIME_ZONE.declaration,
    USE_LOCAL_TIME.declaration,
    CALL_TIMEOUT.declaration,
    THREADS.declaration,
    PRINCIPAL.declaration,
    KEYTAB.declaration,
    PROXY_USER.declaration,
    CONF_DIR.declaration,
    Declaration::unused("hdfs.batchSize", "No effect: batches size themselves."),
    Declaration::unused("hdfs.closeTries", RETRIED),
    Declaration::unused("hdfs.retryInterval", RETRIED),
    Declaration::unused(
        "hdfs.minBlockReplicas",
        "No effect: a missing replica closes no file.",
    ),
    Declaration::unused(
        "hdfs.rollTimerPoolSize",
        "No effect: timers need no threads.",
    ),
    Declaration::unused(
        "hdfs.useRawLocalFileSystem",
        "No effect: no `.crc` files are written.",
    ),
];

pub const HDFS: Component<Box<dyn Sink>> = Component {
    name: "hdfs",
    class: "org.apache.flume.sink.hdfs.HDFSEventSink",
    doc: "Writes events to files on HDFS, S3 or the local disk, in directories by time and headers. See [the hdfs sink](hdfs-sink.md).",
    properties: declarations![OWN, format::PROPERTIES, format::SERIALIZER.declarations()],
    build,
};

struct Uri(Template);

/// In the keys of an S3 URI, `%2F` and `%2B` are the URI's escapes and not Flume's.
impl Value for Uri {
    fn parse(text: &str) -> Result<Self, String> {
        let keys_end = text.find('@').filter(|_| text.starts_with("s3"));
        let (keys, rest) = text.split_at(keys_end.unwrap_or(0));
        let keys = keys
            .replace("%%2", "%2")
            .replace("%2F", "/")
            .replace("%2B", "+");
        Template::parse(&(keys + rest)).map(Uri)
    }
}

/// A unit of rounding, or none.
struct Unit(Option<RoundUnit>);

impl Value for Unit {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "second" => Ok(Unit(Some(RoundUnit::Second))),
            "minute" => Ok(Unit(Some(RoundUnit::Minute))),
            "hour" => Ok(Unit(Some(RoundUnit::Hour))),
            _ => Err("second, minute or hour".into()),
        }
    }

    fn fallback() -> Option<(Self, &'static str)> {
        Some((Unit(None), "no rounding"))
    }
}

fn build(settings: &Settings) -> Result<Box<dyn Sink>, Invalid> {
    let (rolling, clock) = (rolling(settings), clock(settings));
    let (conf, prefix) = (hadoop_conf(settings), settings.get(&FILE_PREFIX));
    let (format, login) = (format::read(settings), login(settings));
    let (Uri(path), conf) = (settings.require(&PATH)?, conf?);
    // A constant path is all root, which for `hdfs://host` includes the host.
    let (root, below) = path.join("/", Template::default()).split_fixed_directory();
    let location = Location::parse(&root, &conf)
        .and_then(is_built_in)
        .map_err(|why| {
            let remedy =
                "write it as `hdfs://namenode:8020/logs`, `s3a://bucket/logs` or `file:///logs`";
            settings.error(
                PATH.declaration.name,
                format!("`hdfs.path` is no use: {why}"),
                remedy,
            )
        })?;
    let (format, admission) = format?;
    let template = below.join(SEPARATOR, prefix);
    let layout = layout(settings, &location, &template, &format)?;
    let from = conf
        .dir
        .as_ref()
        .map(|dir| format!(", with Hadoop's configuration from {dir:?}"));
    let greeting = format!(
        "an hdfs sink writes under {}{}",
        layout.volume.uri(&layout.root),
        from.unwrap_or_default()
    );
    let timeout_ms = settings.get(&CALL_TIMEOUT);
    let access = Access {
        conf,
        location,
        timeout: Duration::from_millis(if timeout_ms == 0 {
            u32::MAX.into()
        } else {
            timeout_ms
        }),
        login: login?,
        proxy_user: settings.optional(&PROXY_USER),
    };
    Ok(Box::new(Hdfs {
        router: Router {
            template,
            clock: clock?,
            admission,
        },
        hold_ms: if layout.volume == Volume::Local {
            LOCAL_HOLD_MS
        } else {
            REMOTE_HOLD_MS
        },
        layout,
        format,
        rolling,
        volumes: Volumes::new(access, settings.get(&THREADS).get().min(256)),
        numbers: Default::default(),
        refusals: Default::default(),
        leftovers: Default::default(),
        throttle: Default::default(),
        greeting: Some(greeting),
        close_before: None,
        open: Open::new(rolling, MAX_NEW_FILES),
    }))
}

fn rolling(settings: &Settings) -> Rolling {
    let limit = |property| settings.get::<i64>(property).max(0) as u64;
    let capacity = Capacity {
        events: limit(&ROLL_COUNT),
        bytes: limit(&ROLL_SIZE),
    };
    let tiny = [
        (&ROLL_COUNT, capacity.events, 10, "events"),
        (&ROLL_SIZE, capacity.bytes, 1024, "bytes"),
    ];
    if let Some((property, limit, _, unit)) = tiny
        .iter()
        .find(|(_, limit, most, _)| (1..=*most).contains(limit))
    {
        let name = property.declaration.name;
        let how = if settings.has(&property.declaration) {
            ""
        } else {
            " by default"
        };
        settings.warn(
            name,
            format!("`{name}` closes each file at {limit} {unit}{how}, which makes a great many tiny files"),
            "set `hdfs.rollCount = 0` and `hdfs.rollSize = 134217728`, and let `hdfs.rollInterval` close the rest",
        );
    }
    Rolling {
        capacity,
        interval_ms: limit(&ROLL_INTERVAL).saturating_mul(1000),
        idle_ms: limit(&IDLE_TIMEOUT).saturating_mul(1000),
        max_open: settings.get(&MAX_OPEN_FILES).get(),
    }
}

fn clock(settings: &Settings) -> Result<Clock, Invalid> {
    let unit = settings.get(&ROUND).then(|| settings.get(&ROUND_UNIT).0);
    let rounding = unit.flatten().map(|unit| {
        let most = if unit == RoundUnit::Hour { 24 } else { 60 };
        let step = Some(settings.get(&ROUND_VALUE)).filter(|step| *step <= most);
        let step = step.and_then(|step| NonZeroU8::new(step as u8));
        step.map(|step| (unit, step)).ok_or_else(|| {
            let remedy = format!("write a number from 1 to {most}");
            settings.error(
                ROUND_VALUE.declaration.name,
                "`hdfs.roundValue` does not fit its unit",
                remedy,
            )
        })
    });
    let of_java = || TimeZone::parse(settings.system("user.timezone")?).ok();
    let zone = settings.optional(&TIME_ZONE).or_else(of_java);
    Ok(Clock {
        zone: zone.unwrap_or_else(TimeZone::system),
        ignores_header: settings.get(&USE_LOCAL_TIME),
        rounding: rounding.transpose()?,
    })
}

fn hadoop_conf(settings: &Settings) -> Result<HadoopConf, Invalid> {
    let conf = match settings.optional(&CONF_DIR) {
        Some(dir) => HadoopConf::read(&dir),
        None => HadoopConf::find(settings.system(crate::config::CONF_DIR)),
    };
    conf.map_err(|why| {
        let remedy = "mend Hadoop's configuration, or name its directory in `hdfs.confDir`";
        settings.error(CONF_DIR.declaration.name, why, remedy)
    })
}

/// The principal and the keytab.
fn login(settings: &Settings) -> Result<Option<(String, String)>, Invalid> {
    if !settings.has(&PRINCIPAL.declaration) && !settings.has(&KEYTAB.declaration) {
        return Ok(None);
    }
    Ok(Some((
        settings.require(&PRINCIPAL)?,
        settings.require(&KEYTAB)?,
    )))
}

fn is_built_in(location: Location) -> Result<Location, String> {
    let lacks = |feature| {
        Err(format!(
            "this flume-wal was built without the feature `{feature}`"
        ))
    };
    match location.volume {
        Volume::Hdfs(_) if !cfg!(feature = "hdfs") => lacks("hdfs"),
        Volume::S3(_) if !cfg!(feature = "s3") => lacks("s3"),
        _ => Ok(location),
    }
}

fn layout(
    settings: &Settings,
    location: &Location,
    template: &Template,
    format: &Format,
) -> Result<Layout, Invalid> {
    let (prefix, suffix) = (
        settings.optional(&IN_USE_PREFIX),
        settings.get(&IN_USE_SUFFIX),
    );
    // An upload has no name until it is complete.
    let is_renamed = !matches!(location.volume, Volume::S3(_));
    let has_suffix = !settings.get(&EMPTY_IN_USE_SUFFIX) && is_renamed;
    let layout = Layout {
        volume: location.volume.clone(),
        root: location.path.clone(),
        header_depth: template.slashes_before_headers(),
        extension: settings
            .optional(&FILE_SUFFIX)
            .unwrap_or(format.extension().into()),
        in_use_prefix: prefix.filter(|_| is_renamed).unwrap_or_default(),
        in_use_suffix: if has_suffix { suffix } else { String::new() },
    };
    let name = layout.name("", 0).temporary;
    let climbs = |text: &str| text.replace(SEPARATOR, "/").contains("/../");
    if name.contains(char::is_control)
        || template.literals().any(climbs)
        || layout.extension.contains('/')
        || layout.check("").is_err()
    {
        return Err(settings.error(
            PATH.declaration.name,
            "no file can have a name with this path and these prefixes and suffixes",
            "shorten them, and take out any control character, any `..` after an escape, and any slash in `hdfs.fileSuffix`",
        ));
    }
    Ok(layout)
}
