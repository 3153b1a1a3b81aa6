//! The flows that compress, and each codec alone at the same level.

use std::io::Write;

use super::catalogue::FLUME_ONLY;
use super::flow::{Floor, Flow, Proof, Sink};

macro_rules! stream {
    ($codec:literal) => {
        Sink::Local(concat!(
            "hdfs.fileType = CompressedStream\nhdfs.codeC = ",
            $codec
        ))
    };
}

macro_rules! avro {
    ($codec:literal) => {
        Sink::Rolled(concat!(
            "sink.serializer = avro_event\nsink.serializer.compressionCodec = ",
            $codec
        ))
    };
}

#[rustfmt::skip]
pub fn all() -> Vec<Flow> {
    let fast = |name, sink| Flow { name, sink, proof: Proof::Books, ..FLUME_ONLY };
    let slow = |name, sink, codec, slowness| Flow { floor: Floor::Codec(codec), slowness, ..fast(name, sink) };
    // Flume needs native libraries for these, which its jars lack.
    let native = |flow| Flow { suits_flume: false, ..flow };
    vec![
        Flow { proof: Proof::Lines, ..slow("codec/gzip", stream!("gzip"), deflate, 2) },
        slow("codec/deflate", stream!("deflate"), deflate, 2),
        slow("codec/bzip2", stream!("bzip2"), bzip2, 10),
        native(slow("codec/zstandard", stream!("zstandard"), zstandard, 1)),
        fast("codec/snappy", stream!("snappy")),
        fast("codec/lz4", stream!("lz4")),
        native(fast("codec/lzo", stream!("lzo"))),
        native(fast("codec/lzop", stream!("lzop"))),
        slow("codec/SequenceFile, deflate", Sink::Local("hdfs.fileType = SequenceFile\nhdfs.codeC = deflate"), deflate, 2),
        slow("codec/Avro, deflate", avro!("deflate"), deflate, 2),
        slow("codec/Avro, bzip2", avro!("bzip2"), bzip2, 10),
        slow("codec/Avro, xz", avro!("xz"), xz, 25),
        native(slow("codec/Avro, zstandard", avro!("zstandard"), zstandard, 1)),
        fast("codec/Avro, snappy", avro!("snappy")),
    ]
}

pub fn deflate(data: &[u8]) -> Vec<u8> {
    let mut out = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
    out.write_all(data)
        .and_then(|()| out.finish())
        .expect("it compresses")
}

fn bzip2(data: &[u8]) -> Vec<u8> {
    let mut out = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::best());
    out.write_all(data)
        .and_then(|()| out.finish())
        .expect("it compresses")
}

fn xz(data: &[u8]) -> Vec<u8> {
    let compress =
        |mut out: lzma_rust2::XzWriter<_>| out.write_all(data).and_then(|()| out.finish());
    let out = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(6));
    out.and_then(compress).expect("it compresses")
}

fn zstandard(data: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(data, 3).expect("it compresses")
}
