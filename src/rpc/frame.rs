//! Messages on a stream. All numbers are 32 bits and big-endian.
//!
//! Thrift has a length and the bytes. Avro has a serial, a count, and that many pieces like that.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use super::Protocol;

/// One message.
#[derive(Debug, Default)]
pub struct Frame {
    /// Avro's number for a call and its reply.
    pub serial: u32,
    /// Its pieces, joined.
    pub bytes: Vec<u8>,
}

impl Frame {
    /// The next message, or `None` at the end of the stream. It calls `hold` with the bytes that it
    /// is about to buffer. One of over `limit` bytes fails as `InvalidData` before it is read.
    pub async fn read(
        protocol: Protocol,
        stream: &mut (impl AsyncBufRead + Unpin),
        limit: usize,
        mut hold: impl AsyncFnMut(usize),
    ) -> io::Result<Option<Frame>> {
        if stream.fill_buf().await?.is_empty() {
            return Ok(None);
        }
        let (serial, pieces) = match protocol == Protocol::Avro {
            true => (stream.read_u32().await?, stream.read_u32().await? as usize),
            false => (0, 1),
        };
        let too_long = || io::Error::new(io::ErrorKind::InvalidData, "a message is too long");
        // Empty pieces count too, or a deflated flood of them would keep us busy.
        let further_lengths = size_of::<u32>().saturating_mul(pieces.saturating_sub(1));
        let limit = limit.checked_sub(further_lengths).ok_or_else(too_long)?;
        let mut bytes = Vec::new();
        for _ in 0..pieces {
            let len = stream.read_u32().await? as usize;
            if len > limit - bytes.len() {
                return Err(too_long());
            }
            hold(bytes.len() + len).await;
            bytes.reserve(len);
            let mut piece = (&mut *stream).take(len as u64);
            while piece.limit() > 0 {
                if piece.read_buf(&mut bytes).await? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
        }
        Ok(Some(Frame { serial, bytes }))
    }
}

/// `head`, then the length of what `write` adds, then that.
pub fn framed(head: &[u32], capacity: usize, write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut frame = Vec::with_capacity(capacity);
    frame.extend(
        head.iter()
            .chain(&[0])
            .flat_map(|number| number.to_be_bytes()),
    );
    let start = frame.len();
    write(&mut frame);
    let len = u32::try_from(frame.len() - start).expect("a parcel stays under 4 GiB");
    frame[start - size_of::<u32>()..start].copy_from_slice(&len.to_be_bytes());
    frame
}
