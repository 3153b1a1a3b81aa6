//! An open file on S3: a multipart upload, whose parts are sent while the next is gathered.

use std::io;

use bytes::Bytes;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use tokio::task::JoinHandle;

use super::spool::{SLOT_BYTES, Slot};
use super::{S3, SENDING_BYTES, translate};
use crate::sink::hdfs::fs::{Upload, Writer};

/// The size of the first thousand parts. It then grows, as an upload may have only ten thousand.
const PART_BYTES: usize = 8 << 20;

pub struct S3File {
    pub fs: S3,
    pub key: Path,
    pub upload: Upload,
    pub slot: Slot,
    /// The parts after those that `upload` has.
    pub sending: Vec<JoinHandle<object_store::Result<PartId>>>,
}

impl Writer for S3File {
    fn upload_id(&self) -> Option<String> {
        Some(self.upload.id.clone())
    }

    fn append(&mut self, parts: Vec<Bytes>) -> io::Result<()> {
        for mut bytes in parts {
            while !bytes.is_empty() {
                let full = (PART_BYTES * (1 + self.parts() / 1000)).min(SLOT_BYTES);
                self.slot
                    .push(&bytes.split_to(bytes.len().min(full - self.slot.len)))?;
                if self.slot.len == full {
                    self.send()?;
                }
            }
        }
        let sent = self.sending.iter().take_while(|part| part.is_finished());
        self.collect(sent.count())
    }

    fn close(mut self: Box<Self>) -> io::Result<Option<Upload>> {
        if self.slot.len > 0 || self.parts() == 0 {
            self.send()?;
        }
        self.collect(self.sending.len())?;
        Ok(Some(self.upload))
    }
}

impl S3File {
    fn parts(&self) -> usize {
        self.upload.parts.len() + self.sending.len()
    }

    fn send(&mut self) -> io::Result<()> {
        let room = self
            .fs
            .room
            .clone()
            .acquire_many_owned(self.slot.len.min(SENDING_BYTES) as u32);
        let room = self.fs.remote.call(room)?;
        let (store, key, id) = (
            self.fs.store.clone(),
            self.key.clone(),
            self.upload.id.clone(),
        );
        let (index, bytes) = (self.parts(), self.slot.take()?);
        self.sending.push(self.fs.remote.handle.spawn(async move {
            let _room = room;
            store.put_part(&key, &id, index, bytes.into()).await
        }));
        Ok(())
    }

    /// Waits for the first `count` of the parts that are being sent.
    fn collect(&mut self, count: usize) -> io::Result<()> {
        for part in self.sending.drain(..count) {
            let part = self.fs.remote.call(part)??.map_err(translate)?;
            self.upload.parts.push(part.content_id);
        }
        Ok(())
    }
}
