//! Reads a client's messages into the outbox, no faster than the limits allow.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use encoding_rs::{Decoder, UTF_16BE};
use tokio::io::{AsyncRead, ReadBuf};

use super::seats::Way;
use super::{Filling, Framer, Part, READ_BYTES, Seat};
use crate::source::lines::Charset;

/// A client is read only once it may buffer this much more.
const LEAST_READ_BYTES: usize = 4 << 10;

/// The most bytes of UTF-8 that one byte of any character set becomes.
const MOST_GROWTH: usize = 3;

thread_local! {
    /// All clients are read into this, so that an idle one holds no buffer.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

/// The messages of one stream.
pub struct Messages<'a, R> {
    stream: R,
    seat: &'a Seat,
    framer: Framer,
    decoding: Decoding,
}

enum Decoding {
    None,
    Latin1,
    Other(Box<Decoder>),
}

impl<'a, R: AsyncRead + Unpin> Messages<'a, R> {
    /// Reads `stream`, which belongs to `seat`. In any `charset` but UTF-8 it is turned into that.
    pub fn new(stream: R, seat: &'a Seat, framer: Framer, charset: Charset) -> Self {
        let decoding = match charset {
            _ if charset == Charset::UTF_8 => Decoding::None,
            Charset::Latin1 => Decoding::Latin1,
            Charset::Utf16 => Decoding::Other(UTF_16BE.new_decoder().into()),
            Charset::Named(it) => Decoding::Other(it.new_decoder_without_bom_handling().into()),
        };
        Messages {
            stream,
            seat,
            framer,
            decoding,
        }
    }

    /// Reads once, and calls `each` with the messages that this finishes. Tells whether the
    /// stream goes on.
    pub async fn read(&mut self, mut each: impl FnMut(&mut Filling, &[u8], Part)) -> bool {
        let outbox = &self.seat.hub().outbox;
        loop {
            outbox.room().await;
            // The room may be gone by the time that the client sends.
            let read = poll_fn(|context| match outbox.has_room() {
                true => self.poll_read(context, &mut each).map(Some),
                false => Poll::Ready(None),
            });
            if let Some(goes_on) = read.await {
                let next_bytes = self.framer.held_bytes() + LEAST_READ_BYTES;
                self.seat.hold(next_bytes).await;
                return goes_on;
            }
            self.seat.end_wait(Way::Read);
        }
    }

    fn poll_read(
        &mut self,
        context: &mut Context,
        each: &mut impl FnMut(&mut Filling, &[u8], Part),
    ) -> Poll<bool> {
        // Whatever this leaves in the framer is either granted already, or can be at once.
        let next_bytes = self.framer.held_bytes() + LEAST_READ_BYTES;
        let spare_bytes = (self.seat.reach() - next_bytes).max(LEAST_READ_BYTES);
        let length = match self.decoding {
            Decoding::None => spare_bytes,
            _ => spare_bytes / MOST_GROWTH,
        };
        BUFFER.with_borrow_mut(|buffer| {
            let mut buffer = ReadBuf::new(&mut buffer[..length.min(READ_BYTES)]);
            let result = ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer));
            let (bytes, mut filling) = (buffer.filled(), self.seat.hub().outbox.fill());
            let mut each = |message: &[u8], part| each(&mut filling, message, part);
            match &mut self.decoding {
                Decoding::None => self.framer.feed(bytes, &mut each),
                Decoding::Latin1 => {
                    let text = encoding_rs::mem::decode_latin1(bytes);
                    self.framer.feed(text.as_bytes(), &mut each);
                }
                Decoding::Other(decoder) => {
                    let most = decoder.max_utf8_buffer_length(bytes.len());
                    let mut text = String::with_capacity(most.expect("a read is small"));
                    let _ = decoder.decode_to_string(bytes, &mut text, bytes.is_empty());
                    self.framer.feed(text.as_bytes(), &mut each);
                }
            }
            if bytes.is_empty() {
                self.framer.finish(result.is_ok(), &mut each);
            }
            Poll::Ready(!bytes.is_empty())
        })
    }
}
