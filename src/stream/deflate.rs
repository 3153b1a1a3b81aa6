//! One zlib stream in each direction of a connection.
//!
//! What is written is compressed at each flush, in pieces, on all cores. A piece ends on a whole
//! byte and may refer to the text before it, so to the reader they are one ordinary stream.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use async_compression::tokio::bufread::ZlibDecoder;
use bytes::{Buf, Bytes};
use flate2::{Compress, Compression, FlushCompress};
use rayon::prelude::*;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader, ReadBuf};

use super::Stream;

/// Deflate with the largest window, and no dictionary.
const ZLIB_HEADER: &[u8] = &[0x78, 0x9c];

/// How far back a match can reach.
const WINDOW_BYTES: usize = 32 << 10;

const PIECE_BYTES: usize = 128 << 10;

/// Wraps both directions of `stream`.
pub fn deflated(stream: Stream, level: u8) -> Stream {
    let (reader, writer) = tokio::io::split(stream);
    Box::new(tokio::io::join(
        ZlibDecoder::new(BufReader::with_capacity(WINDOW_BYTES, reader.chain(Ended))),
        Deflating::new(writer, level),
    ))
}

/// Follows a zlib stream, which nobody finishes. The decoder would take its end for damage.
struct Ended;

impl AsyncRead for Ended {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context, _: &mut ReadBuf) -> Poll<io::Result<()>> {
        Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()))
    }
}

struct Deflating<W> {
    writer: W,
    level: Compression,
    /// The end of what is compressed, up to `fresh`, and then what is not.
    text: Vec<u8>,
    fresh: usize,
    unsent: Bytes,
}

impl<W> Deflating<W> {
    fn new(writer: W, level: u8) -> Self {
        Deflating {
            writer,
            level: Compression::new(level.into()),
            text: Vec::new(),
            fresh: 0,
            unsent: Bytes::new(),
        }
    }

    fn compress(&mut self) -> io::Result<()> {
        let (text, level) = (&self.text, self.level);
        let starts = (self.fresh..text.len())
            .into_par_iter()
            .step_by(PIECE_BYTES);
        let pieces = starts.map(|start| piece(text, start, level));
        let mut pieces = pieces.collect::<io::Result<Vec<_>>>()?;
        if self.fresh == 0 {
            pieces.insert(0, ZLIB_HEADER.to_vec());
        }
        self.unsent = pieces.concat().into();
        self.text = text[text.len().saturating_sub(WINDOW_BYTES)..].to_vec();
        self.fresh = self.text.len();
        Ok(())
    }
}

fn piece(text: &[u8], start: usize, level: Compression) -> io::Result<Vec<u8>> {
    let (before, own) = text[..text.len().min(start + PIECE_BYTES)].split_at(start);
    let mut deflate = Compress::new(level, false);
    deflate.set_dictionary(&before[start.saturating_sub(WINDOW_BYTES)..])?;
    let mut out = Vec::new();
    // The flush is complete once it leaves room unused.
    while out.len() == out.capacity() {
        out.reserve(own.len() / 2 + 64);
        let rest = &own[deflate.total_in() as usize..];
        deflate.compress_vec(rest, &mut out, FlushCompress::Sync)?;
    }
    Ok(out)
}

impl<W: AsyncWrite + Unpin> AsyncWrite for Deflating<W> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.text.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while !this.unsent.is_empty() || this.fresh < this.text.len() {
            if this.unsent.is_empty() {
                this.compress()?;
            }
            match ready!(Pin::new(&mut this.writer).poll_write(context, &this.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => this.unsent.advance(written),
            }
        }
        this.unsent = Bytes::new();
        Pin::new(&mut this.writer).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(context))?;
        Pin::new(&mut self.writer).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Decompress, FlushDecompress};

    use super::*;
    use crate::stream::write;

    #[tokio::test]
    async fn each_flush_can_be_read_whole_as_part_of_one_stream() {
        let mut rng = fastrand::Rng::with_seed(1);
        for level in [0, 1, 6] {
            let (mut deflating, mut reader) =
                (Deflating::new(Vec::new(), level), Decompress::new(true));
            for (len, alphabet) in [
                (1, 4),
                (PIECE_BYTES, 4),
                (0, 4),
                (3 * PIECE_BYTES + 5, 255),
                (40, 4),
                (PIECE_BYTES + 1, 1),
            ] {
                let text = Vec::from_iter((0..len).map(|_| rng.u8(..alphabet)));
                write(&mut deflating, &text).await.unwrap();
                let (sent, mut read) = (
                    std::mem::take(&mut deflating.writer),
                    Vec::with_capacity(len + 1),
                );
                reader
                    .decompress_vec(&sent, &mut read, FlushDecompress::Sync)
                    .unwrap();
                assert!(read == text, "level {level}, {len} bytes");
            }
        }
    }

    #[tokio::test]
    async fn a_small_call_refers_to_the_one_before() {
        let (mut deflating, mut rng) = (Deflating::new(Vec::new(), 6), fastrand::Rng::with_seed(1));
        let text = Vec::from_iter((0..1000).map(|_| rng.u8(..)));
        for _ in 0..2 {
            deflating.writer.clear();
            write(&mut deflating, &text).await.unwrap();
        }
        assert!(deflating.writer.len() < 50, "{}", deflating.writer.len());
    }
}
