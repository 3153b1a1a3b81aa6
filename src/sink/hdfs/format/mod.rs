//! The three types of file. Each chunk of events is encoded on its own, so on any core, and a file
//! can be read up to the end of any chunk.

mod admission;
mod codec;
mod lzo;
mod sequence;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::config::{Declaration, Invalid, Property, Settings, choices};
use crate::event::{Batch, Event};
use crate::sink::serializer::{self, Container, Serializer};
use admission::Schemas;
use codec::Codec;
use sequence::SequenceFile;

pub use admission::{Admission, RecordSchema, Verdict};

const FILE_TYPE: Property<FileType> = Property::new(
    "hdfs.fileType",
    "`SequenceFile`, `DataStream` or `CompressedStream`.",
)
.default("SequenceFile");
const CODEC: Property<Option<Codec>> = Property::new(
    "hdfs.codeC",
    "`gzip`, `bzip2`, `deflate`, `snappy`, `lz4`, `zstandard`, `lzo` or `lzop`. Not for a `DataStream`.",
);
const WRITE_FORMAT: Property<WriteFormat> = Property::new(
    "hdfs.writeFormat",
    "The class of a `SequenceFile`'s values: `Writable` or `Text`.",
)
.default("Writable");
const SCHEMA_URL: Property<String> = Property::new(
    "serializer.schemaURL",
    "For `org.apache.flume.sink.hdfs.AvroEventSerializer$Builder`: the schema of events that name none.",
);

pub const SERIALIZER: serializer::Properties = serializer::Properties::named([
    "serializer",
    "serializer.appendNewline",
    "serializer.compressionCodec",
    "serializer.syncIntervalBytes",
]);
pub const PROPERTIES: [Declaration; 4] = [
    FILE_TYPE.declaration,
    CODEC.declaration,
    WRITE_FORMAT.declaration,
    SCHEMA_URL.declaration,
];

const RECORD_SERIALIZER: &str = "org.apache.flume.sink.hdfs.AvroEventSerializer$Builder";

/// Below this, a piece is copied next to its neighbours rather than written from where it is.
const SMALL_PIECE_BYTES: usize = 16 << 10;

enum FileType {
    Sequence,
    Data,
    Compressed,
}

#[derive(PartialEq, Eq)]
enum WriteFormat {
    Writable,
    Text,
}

choices! {
    FileType { Sequence: "SequenceFile", Data: "DataStream", Compressed: "CompressedStream" }
    WriteFormat { Writable: "Writable", Text: "Text" }
}

pub enum Format {
    Sequence(SequenceFile),
    Stream(Content, Option<Codec>),
}

pub enum Content {
    Events(Serializer),
    /// Bodies that are Avro records already.
    Records(Container),
}

/// Neighbouring events of a batch.
pub struct Piece {
    pub batch: Arc<Batch>,
    pub places: Range<usize>,
}

pub fn read(settings: &Settings) -> Result<(Format, Admission), Invalid> {
    let refuse =
        |message: &str, remedy: &str| Err(settings.error(CODEC.declaration.name, message, remedy));
    let codec = match settings.has(&CODEC.declaration) {
        true => settings.require(&CODEC)?,
        false => None,
    };
    match (settings.get(&FILE_TYPE), codec) {
        (_, Some(codec)) if !codec.is_built_in() => refuse(
            "this flume-wal was built without that codec",
            "build it with the feature `codecs`",
        ),
        (FileType::Sequence, Some(Codec::Lzop)) => {
            refuse("a SequenceFile cannot hold lzop's format", "write `lzo`")
        }
        (FileType::Sequence, codec) => {
            let is_text = settings.get(&WRITE_FORMAT) == WriteFormat::Text;
            Ok((
                Format::Sequence(SequenceFile { is_text, codec }),
                Admission::Timed,
            ))
        }
        (FileType::Data, Some(_)) => refuse(
            "a DataStream is not compressed, but `hdfs.codeC` is set",
            "remove it, or set `hdfs.fileType = CompressedStream`",
        ),
        (FileType::Compressed, None) => refuse(
            "a CompressedStream needs a codec",
            "add `hdfs.codeC = gzip`, say",
        ),
        (_, codec) if settings.peek("serializer") == Some(RECORD_SERIALIZER) => {
            let content = Content::Records(SERIALIZER.container(settings));
            Ok((
                Format::Stream(content, codec),
                Admission::Records(Schemas::new(settings.optional(&SCHEMA_URL))),
            ))
        }
        (_, codec) => Ok((
            Format::Stream(Content::Events(SERIALIZER.read(settings)), codec),
            Admission::All,
        )),
    }
}

impl Format {
    /// Whether a file is the bodies as the log has them, so that encoding is no work.
    pub fn is_plain(&self) -> bool {
        matches!(self, Format::Stream(content, None) if content.is_lines())
    }

    /// As in Flume, a compressed SequenceFile has its codec's too.
    pub fn extension(&self) -> &'static str {
        let (Format::Sequence(SequenceFile { codec, .. }) | Format::Stream(_, codec)) = self;
        codec.map_or("", Codec::extension)
    }

    pub fn header(
        &self,
        marker: [u8; 16],
        schema: Option<&RecordSchema>,
    ) -> io::Result<Vec<Bytes>> {
        let (content, codec) = match self {
            Format::Sequence(file) => return Ok(vec![file.header(marker).into()]),
            Format::Stream(content, codec) => (content, *codec),
        };
        let header = match content {
            Content::Events(serializer) => serializer.with_marker(marker).header(),
            Content::Records(container) => schema.map(|schema| {
                Container {
                    marker,
                    ..*container
                }
                .header_of(&schema.json)
            }),
        };
        let frame = codec
            .and_then(Codec::frame)
            .map(|(start, _)| Bytes::from(start));
        let header = compress(Vec::from_iter(header.map(Bytes::from)), codec)?;
        Ok(frame.into_iter().chain(header).collect())
    }

    pub fn encode(&self, pieces: &[Piece], marker: [u8; 16]) -> io::Result<Vec<Bytes>> {
        match self {
            Format::Sequence(file) => Ok(vec![file.encode(pieces, marker)?.into()]),
            Format::Stream(content, codec) => compress(content.encode(pieces, marker)?, *codec),
        }
    }

    pub fn trailer(&self) -> Option<Bytes> {
        match self {
            Format::Stream(_, Some(codec)) => codec.frame().map(|(_, end)| end.into()),
            _ => None,
        }
    }
}

fn compress(parts: Vec<Bytes>, codec: Option<Codec>) -> io::Result<Vec<Bytes>> {
    Ok(match (codec, &parts[..]) {
        (None, _) | (_, []) => parts,
        (Some(codec), [whole]) => vec![codec.compress(whole)?.into()],
        (Some(codec), _) => vec![codec.compress(&parts.concat())?.into()],
    })
}

impl Content {
    fn is_lines(&self) -> bool {
        matches!(
            self,
            Content::Events(Serializer::Text {
                append_newline: true
            })
        )
    }

    fn encode(&self, pieces: &[Piece], marker: [u8; 16]) -> io::Result<Vec<Bytes>> {
        let events = pieces.iter().flat_map(Piece::events);
        match self {
            _ if self.is_lines() => Ok(lines(pieces)),
            Content::Events(serializer) => serializer.with_marker(marker).serialize_events(events),
            Content::Records(container) => Container {
                marker,
                ..*container
            }
            .blocks_of(events, |event, out| out.extend_from_slice(event.body())),
        }
    }
}

fn lines(pieces: &[Piece]) -> Vec<Bytes> {
    let bytes: usize = pieces.iter().map(|piece| piece.span().len()).sum();
    if bytes >= pieces.len() * SMALL_PIECE_BYTES {
        return Vec::from_iter(
            pieces
                .iter()
                .map(|piece| piece.batch.text().slice(piece.span())),
        );
    }
    let mut joined = Vec::with_capacity(bytes);
    for piece in pieces {
        joined.extend_from_slice(&piece.batch.text()[piece.span()]);
    }
    vec![joined.into()]
}

impl Piece {
    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        self.batch.events_in(self.places.clone())
    }

    /// Where it is in the batch's text, in which an LF follows each body.
    pub fn span(&self) -> Range<usize> {
        self.batch.span_of(self.places.clone())
    }

    pub fn body_bytes(&self) -> u64 {
        (self.span().len() - self.places.len()) as u64
    }

    /// Its front, up to the event with which its bodies reach `bytes`.
    pub fn up_to(mut self, bytes: u64) -> Piece {
        if self.body_bytes() >= bytes {
            let mut sum = 0;
            let short = self.events().take_while(|event| {
                sum += event.body().len() as u64;
                sum < bytes
            });
            self.places.end = self.places.start + short.count() + 1;
        }
        self
    }
}
