//! Reads and writes Flume's JSON file of positions.
//!
//! We end it with an LF and Flume does not, which is how we know who wrote it last.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Taildir;
use crate::foreign_file::Draft;
use crate::source::input::{Stamp, WallTime, is_absent, shown};
use crate::source::tail::{self, HANDED_BACK, Import, Imported};
use crate::source::{Handover, Positions, Saved};
use crate::text::counted;

#[derive(Serialize, Deserialize)]
struct Position {
    inode: u64,
    pos: u64,
    file: String,
}

impl Handover for Taildir {
    fn preview(&self) -> Result<Option<String>, String> {
        let import = self.read_positions()?;
        let files = import
            .positions
            .iter()
            .filter(|it| self.follows(it))
            .count();
        let path = self
            .position_file
            .as_ref()
            .filter(|_| files > 0 && !import.is_own);
        Ok(path.map(|path| {
            format!(
                "reading goes on from Flume's positions for {} in {}",
                counted(files as u64, "file"),
                shown(path)
            )
        }))
    }

    fn hand_back(&self, saved: &Saved) -> Result<(String, Positions), String> {
        let path = self.position_file.as_deref();
        let path = path.ok_or("there is no home for Flume's positions; set `positionFile`")?;
        let mut files = self.read_positions()?.positions;
        // These are another source's.
        files.retain(|it| !self.follows(it));
        let engine = tail::scanned(&self.options, saved)?;
        let others = files.len();
        files.extend(engine.exports().filter(|it| self.follows(it)));
        let (count, name) = (files.len() - others, shown(path));
        self.draft(path, files.into_iter())
            .and_then(|draft| draft.publish_durably())
            .map_err(|error| format!("cannot write {name}: {error}"))?;
        Ok((
            format!(
                "{name} has the positions in {}",
                counted(count as u64, "file")
            ),
            vec![(HANDED_BACK.into(), Some(self.read_positions()?.stamp))],
        ))
    }
}

impl Taildir {
    fn follows(&self, file: &Imported) -> bool {
        self.options.group_of(&file.path).is_some()
    }

    pub(super) fn read_positions(&self) -> Result<Import, String> {
        let Some(path) = &self.position_file else {
            return Ok(Import::default());
        };
        let bytes = match std::fs::read(path) {
            Ok(bytes) => bytes,
            // Another user's home is no place where Flume has left positions for us.
            Err(error) if is_absent(&error) || (self.is_shared && !path.exists()) => Vec::new(),
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => Vec::new(),
            Err(error) => {
                let remedy = "Let the agent's user read it, or remove it";
                return Err(format!(
                    "cannot read the positions in {}: {error}. {remedy}",
                    shown(path)
                ));
            }
        };
        let mut positions = Vec::new();
        let mut json = serde_json::Deserializer::from_slice(&bytes);
        // Flume writes it in place, so a crash may have cut it off.
        if let Err(error) = json.deserialize_seq(Collect(&mut positions))
            && !bytes.is_empty()
        {
            let count = positions.len();
            tracing::warn!(
                "{} has positions for only {}: {error}. Where there is none, a file that is new \
                 to the agent is read from its start",
                shown(path),
                counted(count as u64, "file")
            );
        }
        Ok(Import {
            positions,
            stamp: crc32fast::hash(&bytes).to_le_bytes().into(),
            written: path
                .metadata()
                .map_or(WallTime::now(), |it| Stamp::of(&it).modified),
            is_own: bytes.ends_with(b"\n"),
            is_shared: self.is_shared,
        })
    }

    pub(super) fn draft(
        &self,
        path: &Path,
        files: impl Iterator<Item = Imported>,
    ) -> io::Result<Draft> {
        let positions = files.map(|it| {
            let is_parent = |dir: &&PathBuf| Some(dir.as_path()) == it.path.parent();
            let parts = self
                .directories
                .iter()
                .find(is_parent)
                .zip(it.path.file_name());
            let path = parts.map(|(dir, name)| dir.join(name));
            Position {
                inode: it.inode,
                pos: it.position,
                file: path.unwrap_or(it.path).to_string_lossy().into(),
            }
        });
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        Draft::write(path, path, |out| {
            serde_json::Serializer::new(&mut *out).collect_seq(positions)?;
            out.write_all(b"\n")
        })
    }
}

/// Keeps the positions that come before an error.
struct Collect<'a>(&'a mut Vec<Imported>);

impl<'de> Visitor<'de> for Collect<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list of positions")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(Position { inode, pos, file }) = list.next_element()? {
            self.0.push(Imported {
                // Flume leaves any `.` in.
                path: Path::new(&file).components().collect(),
                inode,
                position: pos,
            });
        }
        Ok(())
    }
}
