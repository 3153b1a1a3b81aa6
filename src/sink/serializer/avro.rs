//! Avro's object container file, with Flume's schema for an event.
//!
//! It is written here, not by an Avro library, because a claim needs the same bytes twice and
//! blocks that are appended to a file without reading it.

use std::{io, mem};

use bytes::Bytes;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Codec;
use crate::avro::{put_event, put_length, put_map};
use crate::event::Event;

const SCHEMA: &str = r#"{"type":"record","name":"Event","fields":[{"name":"headers","type":{"type":"map","values":"string"}},{"name":"body","type":"bytes"}]}"#;

/// All that decides the bytes of one file, besides its events.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Container {
    pub codec: Codec,
    /// A block ends with the event that brings it to this size, before compression.
    pub block_bytes: usize,
    /// Follows the header and each block.
    pub marker: [u8; 16],
}

impl Container {
    pub fn header(&self) -> Vec<u8> {
        self.header_of(SCHEMA)
    }

    /// The header of a file with another schema.
    pub fn header_of(&self, schema: &str) -> Vec<u8> {
        let mut header = b"Obj\x01".to_vec();
        let metadata = [("avro.schema", schema), ("avro.codec", self.codec.name())];
        put_map(metadata.len(), metadata.into_iter(), &mut header);
        header.extend(self.marker);
        header
    }

    /// Whole blocks. Where they end does not depend on how the events were batched.
    pub fn blocks<'a>(&self, events: impl Iterator<Item = Event<'a>>) -> io::Result<Vec<Bytes>> {
        self.blocks_of(events, put_event)
    }

    /// As [`blocks`](Self::blocks), with `put` to write each event's record.
    pub fn blocks_of<'a>(
        &self,
        events: impl Iterator<Item = Event<'a>>,
        put: impl Fn(Event, &mut Vec<u8>),
    ) -> io::Result<Vec<Bytes>> {
        let mut events = events.peekable();
        let (mut blocks, mut records, mut count) = (Vec::new(), Vec::new(), 0);
        while let Some(event) = events.next() {
            put(event, &mut records);
            count += 1;
            if records.len() >= self.block_bytes || events.peek().is_none() {
                let next = Vec::with_capacity(events.peek().map_or(0, |_| records.len() * 9 / 8));
                blocks.push((mem::take(&mut count), mem::replace(&mut records, next)));
            }
        }
        let block = |(count, records)| self.block(count, records);
        let blocks: io::Result<Vec<_>> = match self.codec {
            Codec::Null => blocks.into_iter().map(block).collect(),
            _ => blocks.into_par_iter().map(block).collect(),
        };
        Ok(blocks?.into_flattened())
    }

    fn block(&self, count: usize, records: Vec<u8>) -> io::Result<[Bytes; 3]> {
        let data = match self.codec {
            Codec::Null => records,
            codec => codec.compress(&records)?,
        };
        let mut head = Vec::new();
        put_length(count, &mut head);
        put_length(data.len(), &mut head);
        Ok([head, data, self.marker.to_vec()].map(Bytes::from))
    }
}
