//! The names of files: `<directory>/<prefix>.<number><extension>`, with more around it while in use.
//!
//! A **stem** is what the escapes give for an event: the directory, a NUL, and the prefix.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::location::Volume;

/// Between the directory and the prefix of a stem. No header can bring one in.
pub const SEPARATOR: &str = "\0";

/// The longest component that HDFS and most local file systems take.
const MAX_COMPONENT_BYTES: usize = 255;
/// The longest key of S3. Paths elsewhere may be longer, but not deeper than this allows.
const MAX_PATH_BYTES: usize = 1024;

/// All of a name that is the same for every event.
pub struct Layout {
    pub volume: Volume,
    /// The directory that no event can leave. It is empty or ends in a slash.
    pub root: String,
    /// How many directories below it come before the first that headers have a say in.
    pub header_depth: Option<usize>,
    pub extension: String,
    pub in_use_prefix: String,
    pub in_use_suffix: String,
}

/// The two paths of one file. It is part of the format of claims.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Name {
    pub temporary: String,
    /// The finished path is these three.
    before: String,
    number: u64,
    after: String,
}

/// Gives each stem rising numbers, which start from the clock.
#[derive(Default)]
pub struct Numbers {
    /// By what comes before the number, in which two stems can agree. Each has its latest stem.
    last: HashMap<String, (Arc<str>, u64)>,
    /// The highest so far. No new stem starts below it, whatever the clock does, so a name never
    /// comes twice, even once its file is carried off.
    pub highest: u64,
}

impl Layout {
    pub fn name(&self, stem: &str, number: u64) -> Name {
        let (directory, prefix) = stem.split_once(SEPARATOR).unwrap_or(("", stem));
        let Layout {
            extension,
            in_use_prefix,
            in_use_suffix,
            ..
        } = self;
        let in_use =
            format!("{directory}/{in_use_prefix}{prefix}.{number}{extension}{in_use_suffix}");
        let finished = self.path(&format!("{directory}/{prefix}.0"));
        Name {
            temporary: self.path(&in_use),
            before: finished[..finished.len() - 1].to_owned(),
            number,
            after: self.spelt(extension),
        }
    }

    /// Why no file can have this stem, if so.
    pub fn check(&self, stem: &str) -> Result<(), &'static str> {
        // As wide as any number that the clock gives.
        let name = self.name(stem, 10u64.pow(13));
        let is_long = |part: &str| part.len() > MAX_COMPONENT_BYTES;
        if stem.split(['/', '\0']).any(|part| part == "..") {
            Err("its headers make a path that leads out of the sink's directory")
        } else if name.temporary.len() > MAX_PATH_BYTES || name.temporary.split('/').any(is_long) {
            Err("its headers make a path of over 1024 bytes, or a name of over 255")
        } else {
            Ok(())
        }
    }

    /// The directories on the way from the root down to `directory`, which is the last.
    pub fn way_to<'a>(&self, directory: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
        let below = directory.strip_prefix(&self.root);
        let below = below.filter(|below| !matches!(*below, "" | "."));
        let start = self.root.len();
        below.into_iter().flat_map(move |below| {
            let ends = below.match_indices('/').map(|(at, _)| at);
            ends.chain([below.len()])
                .map(move |end| &directory[..start + end])
        })
    }

    /// The first directory on the way to `directory` that headers have chosen.
    pub fn chosen<'a>(&self, directory: &'a str) -> Option<&'a str> {
        self.way_to(directory).nth(self.header_depth?)
    }

    /// Whether a file has its finished name from the start.
    pub fn is_in_place(&self) -> bool {
        self.in_use_prefix.is_empty() && self.in_use_suffix.is_empty()
    }

    /// `below` under the root, in the one spelling that every file system takes.
    fn path(&self, below: &str) -> String {
        let mut path = self.root.clone();
        for part in below.split('/').filter(|part| !matches!(*part, "" | ".")) {
            path += &self.spelt(part);
            path.push('/');
        }
        path.pop();
        path
    }

    /// HDFS refuses colons, and keeps two names for itself.
    fn spelt(&self, part: &str) -> String {
        match (&self.volume, part) {
            (Volume::Hdfs(_), ".snapshot" | ".reserved") => part.replace('.', "%2E"),
            (Volume::Hdfs(_), _) => part.replace(':', "%3A"),
            _ => part.to_owned(),
        }
    }
}

impl Name {
    /// The finished path, or with `skip`, one that many numbers on.
    pub fn finished(&self, skip: u64) -> String {
        format!(
            "{}{}{}",
            self.before,
            self.number.saturating_add(skip),
            self.after
        )
    }

    pub fn is_in_place(&self) -> bool {
        self.temporary == self.finished(0)
    }

    /// The directory of each of its paths, which are nearly always the same.
    pub fn directories(&self) -> [&str; 2] {
        [&self.temporary, &self.before].map(|path| directory_of(path))
    }
}

pub fn directory_of(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some(("", _)) => "/",
        Some((directory, _)) => directory,
        None => ".",
    }
}

impl Numbers {
    /// The next name for each of `stems`.
    pub fn take<'a>(
        &mut self,
        stems: impl Iterator<Item = &'a Arc<str>>,
        layout: &Layout,
        wall_ms: u64,
    ) -> Vec<Name> {
        let start = self.highest.max(wall_ms);
        let next = |stem: &Arc<str>| {
            let before = layout.name(stem, 0).before;
            let number = 1 + self.last.get(&before).map_or(start, |(_, last)| *last);
            self.last.insert(before, (stem.clone(), number));
            self.highest = self.highest.max(number);
            layout.name(stem, number)
        };
        stems.map(next).collect()
    }

    /// Moves all stems on by `distance`, away from the numbers that another writer is using.
    pub fn skip(&mut self, distance: u64, wall_ms: u64) {
        self.last.clear();
        self.highest = self.highest.max(wall_ms) + distance;
    }

    /// Has the stems that no bucket holds any more start from the clock again.
    pub fn forget_unused(&mut self) {
        self.last.retain(|_, (stem, _)| Arc::strong_count(stem) > 1);
    }
}
