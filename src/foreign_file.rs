//! Writes files that another program will take for its own.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

/// A whole file that is not yet in its place.
pub struct Draft {
    file: File,
    path: PathBuf,
}

impl Draft {
    /// Has `fill` write the file for `path`. It gets the mode and, if we may, the owner of `model`:
    /// what root writes, Flume's user must still be able to write over.
    pub fn write(
        path: &Path,
        model: &Path,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Draft> {
        // Whatever has that name is not opened, as it may be a link.
        let _ = fs::remove_file(draft_of(path));
        let file = File::create_new(draft_of(path))?;
        if let Ok(model) = model.metadata() {
            let _ = fchown(&file, Some(model.uid()), Some(model.gid()));
            let _ = file.set_permissions(model.permissions());
        }
        let mut out = BufWriter::new(file);
        let written = fill(&mut out).and_then(|()| Ok(out.into_inner()?));
        Ok(Draft {
            file: written.inspect_err(|_| drop(fs::remove_file(draft_of(path))))?,
            path: std::path::absolute(path)?,
        })
    }

    /// Puts it in its place, in one step.
    pub fn publish(&self) -> io::Result<()> {
        fs::rename(draft_of(&self.path), &self.path)
    }

    /// The same, so that a power cut does not undo it.
    pub fn publish_durably(&self) -> io::Result<()> {
        self.file.sync_all()?;
        self.publish()?;
        File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()
    }
}

fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("tmp")
}
