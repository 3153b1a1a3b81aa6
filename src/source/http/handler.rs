//! Flume's two ways to make events of a request.

use std::collections::BTreeMap;

use hyper::Method;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;

use super::unicode::Wide;
use super::{Refusal, json};
use crate::config::Value;
use crate::event::MAX_EVENT_BYTES;
use crate::event::Pile;

pub const JSON: &str = "org.apache.flume.source.http.JSONHandler";
const BLOB: &str = "org.apache.flume.sink.solr.morphline.BlobHandler";

/// Events can take more memory than their JSON, but not more than this many times the limit on it.
const MOST_GROWTH: usize = 4;
const LEAST_MEMORY_BYTES: usize = 1 << 20;

/// A longer body is not taken for a form, although curl declares every body to be one.
const MAX_FORM_BYTES: usize = 200_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handler {
    Json,
    Blob,
}

impl Value for Handler {
    fn parse(text: &str) -> Result<Self, String> {
        match text {
            JSON => Ok(Handler::Json),
            BLOB => Ok(Handler::Blob),
            _ => Err(format!("{JSON} or {BLOB}, as no Java class can be loaded")),
        }
    }
}

impl Handler {
    /// The events of a request whose `body` is within `limit_bytes`.
    pub fn events(
        self,
        head: &Parts,
        body: &[u8],
        limit_bytes: usize,
        now_ms: u64,
    ) -> Result<Pile, Refusal> {
        let mut pile = Pile::default();
        pile.set_time(now_ms);
        let content_type = head.headers.get(CONTENT_TYPE);
        let content_type = content_type.map(|value| String::from_utf8_lossy(value.as_bytes()));
        match self {
            Handler::Json => {
                let most_bytes = limit_bytes
                    .saturating_mul(MOST_GROWTH)
                    .max(LEAST_MEMORY_BYTES);
                let wide = encoding(content_type.as_deref().unwrap_or_default())?;
                add_json(&mut pile, body, wide, most_bytes)?;
            }
            Handler::Blob => add_blob(&mut pile, head, body, content_type.as_deref())?,
        }
        Ok(pile)
    }
}

/// The encoding that `content_type` declares, unless it is UTF-8.
fn encoding(content_type: &str) -> Result<Option<Wide>, Refusal> {
    let content_type = content_type.to_ascii_lowercase();
    let mut parameters = content_type.split(';').skip(1);
    let charset = parameters.find_map(|parameter| parameter.trim().strip_prefix("charset="));
    match charset.map(|name| name.trim_matches('"')) {
        None | Some("utf-8" | "utf8") => Ok(None),
        Some("utf-16") => Ok(Some(Wide::Utf16)),
        Some("utf-32") => Ok(Some(Wide::Utf32)),
        Some(_) => Err(Refusal::failed(
            "the charset must be UTF-8, UTF-16 or UTF-32".into(),
        )),
    }
}

fn add_json(
    pile: &mut Pile,
    text: &[u8],
    wide: Option<Wide>,
    most_bytes: usize,
) -> Result<(), Refusal> {
    let decoded = wide.map(|wide| wide.decode(text));
    let text = decoded.as_ref().map_or(text, String::as_bytes);
    json::read(text, |body, headers| {
        let encoded = wide.map(|wide| wide.encode(&String::from_utf8_lossy(body)));
        let body = encoded.as_deref().unwrap_or(body);
        if body.len() > MAX_EVENT_BYTES {
            return Err(Refusal::too_large("an event is over 16 MiB".into()));
        }
        let event = pile.push(body, headers.len());
        for (name, value) in headers {
            if let Some(value) = value {
                event.header(name, value);
            }
        }
        match pile.memory() > most_bytes {
            true => Err(Refusal::too_large("too many headers".into())),
            false => Ok(()),
        }
    })
}

fn add_blob(
    pile: &mut Pile,
    head: &Parts,
    body: &[u8],
    content_type: Option<&str>,
) -> Result<(), Refusal> {
    let media_type = content_type.and_then(|value| value.split(';').next());
    let is_form = head.method == Method::POST
        && body.len() <= MAX_FORM_BYTES
        && media_type
            .is_some_and(|it| it.eq_ignore_ascii_case("application/x-www-form-urlencoded"));
    let query = head.uri.query().unwrap_or_default().as_bytes();
    let form = if is_form { body } else { &[] };
    let mut headers = BTreeMap::new();
    for (name, value) in [query, form].into_iter().flat_map(form_urlencoded::parse) {
        headers.entry(name).or_insert(value);
        if headers.len() > json::MAX_HEADERS {
            let why = "too many parameters; if the body is no form, declare another Content-Type";
            return Err(Refusal::too_large(why.into()));
        }
    }
    if let Some(value) = content_type {
        headers.entry("Content-Type".into()).or_insert(value.into());
    }
    let event = pile.push(body, headers.len());
    for (name, value) in &headers {
        event.header(name, value);
    }
    Ok(())
}
