//! Turns a syslog message into an event with Flume's headers. No message is refused: what cannot
//! be read stays whole.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use jiff::tz::TimeZone;

use super::fields::{self, Dialect, Fields, NIL};
use super::{Custom, time};
use crate::config::Value;
use crate::source::lines::{BadBytes, Charset};
use crate::source::net::{Filling, Part};

const STATUS: &str = "flume.syslog.status";

/// The most headers that a message gives its event.
const MAX_HEADERS: usize = 7;

/// What a parser keeps of the memory that a long message took.
const KEPT_BYTES: usize = 1 << 10;

/// The text of every facility and severity.
static NUMBERS: LazyLock<Vec<String>> =
    LazyLock::new(|| (0..=999 / 8).map(|number| number.to_string()).collect());

/// How a source reads messages.
#[derive(Clone)]
pub struct Format {
    /// Whose rules to follow.
    pub dialect: Dialect,
    /// What stays in the body.
    pub keep: Keep,
    /// The zone of times that name none.
    pub zone: TimeZone,
    /// The character set of host names.
    pub charset: Charset,
    /// A form to try first.
    pub custom: Option<Arc<Custom>>,
}

/// The parts of a message's header that stay in the body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    /// The message stays as it is.
    All,
    /// Whether the priority, the version, the timestamp and the host name do.
    Some([bool; 4]),
}

/// Reads the messages of one sender, or of one socket.
pub struct Parser {
    format: Format,
    clock: Clock,
    /// For a body that is put together.
    joined: Vec<u8>,
}

/// Remembers the last timestamp, since most messages have that of the one before.
#[derive(Default)]
struct Clock {
    text: Vec<u8>,
    now_ms: u64,
    /// Empty if `text` is no time.
    millis: String,
}

/// What a message says.
#[derive(Default)]
struct Reading<'a> {
    priority: Option<i16>,
    fields: Fields<'a>,
    millis: &'a str,
    is_invalid: bool,
    /// Whether `fields.body` is to be used, rather than the whole message.
    has_body: bool,
}

impl Value for Keep {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let kept = ["priority", "version", "timestamp", "hostname"].map(|name| text.contains(name));
        match text.trim() {
            "all" | "true" => Ok(Keep::All),
            "none" | "false" => Ok(Keep::NONE),
            _ if kept.contains(&true) => Ok(Keep::Some(kept)),
            _ => Err("none, all, or some of priority, version, timestamp and hostname".into()),
        }
    }

    fn fallback() -> Option<(Self, &'static str)> {
        Some((Keep::NONE, "none"))
    }
}

impl Keep {
    const NONE: Keep = Keep::Some([false; 4]);
}

impl Parser {
    /// A parser for messages in `format`.
    pub fn new(format: Format) -> Parser {
        Parser {
            format,
            clock: Clock::default(),
            joined: Vec::new(),
        }
    }

    /// Adds the event of `message`, with `more` headers, to `filling`.
    pub fn put(
        &mut self,
        message: &[u8],
        part: Part,
        more: &[(&str, String)],
        filling: &mut Filling,
    ) {
        self.parse(message, part, filling.now_ms, |body, headers| {
            let event = filling.push(body, headers.len() + more.len());
            for (name, value) in headers {
                event.header(name, value);
            }
            for (name, value) in more {
                event.header(name, value);
            }
        });
    }

    /// Calls `event` with the body and the headers of `message`, unless that is empty.
    pub fn parse(
        &mut self,
        message: &[u8],
        part: Part,
        now_ms: u64,
        event: impl FnOnce(&[u8], &[(&str, &str)]),
    ) {
        // Some senders end a counted frame with an LF too.
        let message = match message.strip_suffix(b"\n") {
            Some(line) if part == Part::Whole => line,
            _ => message,
        };
        if message.is_empty() {
            return;
        }
        let reading = match part {
            Part::Later => Reading::default(),
            _ => self.format.read(message, &mut self.clock, now_ms),
        };
        let Reading { fields, millis, .. } = reading;
        let is_classic = self.format.dialect == Dialect::Classic;
        let (priority_name, version_name) = match is_classic {
            true => ("priority", "version"),
            false => ("Priority", "Version"),
        };
        let priority = reading.priority.or(is_classic.then_some(0));
        let [facility, severity] = priority.map_or([""; 2], |priority| {
            [priority / 8, priority % 8].map(|number| NUMBERS[number as usize].as_str())
        });
        let [priority, version] = [fields.priority, fields.version].map(String::from_utf8_lossy);
        let host = match fields.host {
            NIL if is_classic => Cow::default(),
            host => (self.format.charset.decode(host, BadBytes::Replace)).unwrap_or_default(),
        };
        let status = match (part, reading.is_invalid) {
            (Part::Whole, false) => "",
            (Part::Whole, true) => "Invalid",
            _ => "Incomplete",
        };
        let (mut headers, mut count) = ([("", ""); MAX_HEADERS], 0);
        for (name, value) in [
            ("Facility", facility),
            ("Severity", severity),
            (priority_name, &priority),
            ("timestamp", millis),
            ("host", &host),
            (version_name, &version),
            (STATUS, status),
        ] {
            headers[count] = (name, value);
            count += usize::from(!value.is_empty());
        }
        let body = self.format.body(&reading, &mut self.joined);
        event(body.unwrap_or(message), &headers[..count]);
        self.joined.clear();
        self.joined.shrink_to(KEPT_BYTES);
    }
}

impl Format {
    fn read<'a>(&self, message: &'a [u8], clock: &'a mut Clock, now_ms: u64) -> Reading<'a> {
        let invalid = Reading {
            is_invalid: true,
            ..Reading::default()
        };
        let Some((digits, rest)) = fields::priority(message) else {
            return invalid;
        };
        let priority = fields::number(digits);
        if let Some(custom) = &self.custom
            && let Some(fields) = custom.fields(message)
        {
            let is_timed = custom.reads_time() && ![NIL, b""].contains(&fields.time);
            let millis = clock.set(custom.millis(fields.time, &self.zone));
            return Reading::of(priority, fields, millis, is_timed);
        }
        let Some(mut fields) = fields::after_priority(self.dialect, rest) else {
            return match self.dialect {
                Dialect::Classic => Reading {
                    priority,
                    ..Reading::default()
                },
                Dialect::Multiport => invalid,
            };
        };
        fields.priority = digits;
        let millis = clock.read(fields.time, now_ms, || match (fields.time, self.dialect) {
            (NIL, Dialect::Classic) => None,
            (NIL, Dialect::Multiport) => Some(now_ms as i64),
            (text, _) => time::millis(text, &self.zone, now_ms),
        });
        Reading::of(priority, fields, millis, fields.time != NIL)
    }

    /// The event's body, unless that is the whole message.
    fn body<'a>(&self, reading: &Reading<'a>, joined: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let fields = reading.fields;
        let is_bare = fields.body.is_empty() && self.dialect == Dialect::Multiport;
        let Keep::Some([priority, version, time, host]) = self.keep else {
            return None;
        };
        if !reading.has_body || is_bare {
            return None;
        }
        if priority {
            joined.push(b'<');
            joined.extend_from_slice(fields.priority);
            joined.push(b'>');
        }
        for (is_kept, field) in [
            (version, fields.version),
            (time, fields.time),
            (host, fields.host),
        ] {
            if is_kept && !field.is_empty() {
                joined.extend_from_slice(field);
                joined.push(b' ');
            }
        }
        if joined.is_empty() {
            return Some(fields.body).filter(|body| !body.is_empty());
        }
        joined.extend_from_slice(fields.body);
        Some(joined)
    }
}

impl<'a> Reading<'a> {
    /// With a date such as 30 February the message stays whole, or its time would be lost.
    fn of(priority: Option<i16>, fields: Fields<'a>, millis: &'a str, is_timed: bool) -> Self {
        let is_invalid = is_timed && millis.is_empty();
        Reading {
            priority,
            fields,
            millis,
            is_invalid,
            has_body: !is_invalid,
        }
    }
}

impl Clock {
    /// The value of the `timestamp` header for `text`, which `millis` works out if need be.
    fn read(&mut self, text: &[u8], now_ms: u64, millis: impl FnOnce() -> Option<i64>) -> &str {
        if self.text != text || self.now_ms != now_ms {
            self.set(millis());
            self.text.extend_from_slice(text);
            self.now_ms = now_ms;
        }
        &self.millis
    }

    /// The value of the header for `millis`. The last timestamp is forgotten.
    fn set(&mut self, millis: Option<i64>) -> &str {
        self.text.clear();
        self.millis.clear();
        if let Some(millis) = millis {
            let _ = write!(self.millis, "{millis}");
        }
        &self.millis
    }
}
