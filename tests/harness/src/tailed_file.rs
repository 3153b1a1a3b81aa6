//! A log file for a TAILDIR source to follow.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::{Feed, event, rng};

/// Writes events as lines, like an application with a buffer: it never syncs, and as a [`Feed`]
/// it stops in the middle of a line.
pub struct TailedFile {
    path: PathBuf,
    unwritten: Vec<u8>,
    rng: fastrand::Rng,
}

impl TailedFile {
    /// Makes an empty file, and its directory.
    pub fn create(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        fs::create_dir_all(path.parent().expect("a file has a directory"))
            .and_then(|()| File::create(&path))
            .unwrap_or_else(|error| panic!("cannot create {}: {error}", path.display()));
        Self {
            path,
            unwritten: Vec::new(),
            rng: rng(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The source's `positionFile`, which keeps a test out of the user's home directory.
    pub fn position_file(&self) -> PathBuf {
        self.path.with_added_extension("position.json")
    }

    /// The properties of a source that follows this file.
    pub fn properties(&self) -> String {
        format!(
            "type = TAILDIR\nfilegroups = f1\nfilegroups.f1 = {}\npositionFile = {}\n",
            self.path.display(),
            self.position_file().display(),
        )
    }

    /// Appends the events `numbers` as whole lines.
    pub fn append(&mut self, numbers: Range<u64>) {
        const STEP: u64 = 10_000;
        for start in numbers.clone().step_by(STEP as usize) {
            self.unwritten
                .extend(event::lines(start..numbers.end.min(start + STEP)));
            self.flush().expect("cannot append to the tailed file");
        }
    }

    fn write(&mut self, length: usize) -> io::Result<()> {
        let mut file = File::options().append(true).open(&self.path)?;
        file.write_all(self.unwritten.drain(..length).as_slice())
    }
}

impl Feed for TailedFile {
    fn feed(&mut self, numbers: Range<u64>) -> io::Result<()> {
        self.unwritten.extend(event::lines(numbers));
        let held_back = self.rng.usize(..=self.unwritten.len().min(200));
        // No error is returned: after a partial write, a second offer would garble the input.
        self.write(self.unwritten.len() - held_back)
            .expect("cannot append to the tailed file");
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write(self.unwritten.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scratch;

    #[test]
    fn pieces_end_mid_line_and_add_up_to_whole_lines() {
        let dir = Scratch::new();
        let mut file = TailedFile::create(dir.join("app.log"));
        let mut mid_line = 0;
        for piece in 0..50 {
            file.feed(piece * 3..piece * 3 + 3).unwrap();
            mid_line += u32::from(!fs::read(file.path()).unwrap().ends_with(b"\n"));
        }
        file.flush().unwrap();
        assert!(mid_line > 40, "{mid_line} of 50");
        assert_eq!(fs::read(file.path()).unwrap(), event::lines(0..150));
    }
}
