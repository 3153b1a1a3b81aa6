//! The output directory of a file_roll sink.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use crate::{Readback, files_under};

/// Reads the files that a file_roll sink wrote, and can take the sink down.
pub struct RolledFiles {
    dir: PathBuf,
}

impl RolledFiles {
    /// The sink itself creates `dir`.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into() }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The properties of a sink that writes here.
    pub fn properties(&self) -> String {
        format!(
            "type = file_roll\nsink.directory = {}\n",
            self.dir.display()
        )
    }

    /// The files, oldest first: a name is `<time>-<count>`.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = files_under(&self.dir);
        files.sort_by_cached_key(|path| {
            order(path).unwrap_or_else(|| panic!("a stray file: {}", path.display()))
        });
        files
    }

    /// Makes the sink fail, by putting a regular file in the place of its directory.
    /// A file that the sink has open stays writable.
    pub fn block(&self) {
        fs::create_dir_all(&self.dir)
            .and_then(|()| fs::write(self.aside(), ""))
            .and_then(|()| self.exchange())
            .expect("cannot block the output directory");
    }

    /// Undoes [`Self::block`].
    pub fn unblock(&self) {
        self.exchange()
            .and_then(|()| fs::remove_file(self.aside()))
            .expect("cannot unblock the output directory");
    }

    /// One step, so that a running sink never finds the place empty.
    fn exchange(&self) -> io::Result<()> {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        Ok(renameat_with(
            CWD,
            self.aside(),
            CWD,
            &self.dir,
            RenameFlags::EXCHANGE,
        )?)
    }

    fn aside(&self) -> PathBuf {
        self.dir.with_added_extension("aside")
    }
}

fn order(path: &Path) -> Option<(u64, u64)> {
    let (time, count) = path.file_name()?.to_str()?.split_once('-')?;
    Some((time.parse().ok()?, count.parse().ok()?))
}

impl Readback for RolledFiles {
    fn read(&self, each: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        let mut line = Vec::new();
        for path in self.files() {
            let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
            while file.read_until(b'\n', &mut line)? > 0 {
                // A line without its newline is half a line, even if the whole body is there.
                if line.pop_if(|last| *last == b'\n').is_none() {
                    line.extend(b" (no newline)");
                }
                each(&line);
                line.clear();
            }
        }
        Ok(())
    }

    /// The bytes in all files.
    fn progress(&self) -> u64 {
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        entries
            .flat_map(|entry| entry.metadata())
            .map(|file| file.len())
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Scratch, event};

    #[test]
    fn files_are_read_in_the_order_of_their_numbers() {
        let dir = Scratch::new();
        for (number, name) in (0..).zip(["99-2", "99-10", "100-1"]) {
            fs::write(dir.join(name), event::lines(number..number + 1)).unwrap();
        }
        RolledFiles::new(&*dir).tally(3).assert_exact();
    }

    #[test]
    fn a_file_that_ends_without_a_newline_is_garbled() {
        let dir = Scratch::new();
        fs::write(dir.join("1-1"), event::body(0)).unwrap();
        assert_eq!(RolledFiles::new(&*dir).tally(1).faults().garbled, 1);
    }
}
