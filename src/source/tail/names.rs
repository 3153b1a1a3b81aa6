//! What a file's name says about where it came from.
//!
//! Names never decide alone. They say which files are worth comparing, and which of two files
//! with the same bytes is the copy.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;

/// What rotation adds: `.1`, or a date and perhaps a time or a count, at the end or before an
/// extension. A bare `-2` is not among them, as it more often numbers a process.
static ROTATED: LazyLock<Regex> = LazyLock::new(|| {
    let count = r"\.(\d{1,3})";
    let date = r"[-._]\d{4}[-._]?\d\d[-._]?\d\d(?:[-._T:]?\d)*";
    let pattern = format!(r"(?s-u)^(.+?)(?:{count}|{date})(\.[a-zA-Z]{{2,4}})?$");
    Regex::new(&pattern).expect("a valid pattern")
});

const BACKUP_SUFFIXES: [&str; 8] = [
    ".bak", ".backup", ".old", ".orig", ".copy", ".save", ".tmp", "~",
];

/// A name taken apart: `app.log.1.gz` comes from `app.log.1`, which comes from `app.log`.
#[derive(Default)]
pub struct Lineage {
    /// The paths that it comes from, nearest first.
    pub stems: Vec<PathBuf>,
    pub rotated: bool,
    /// The number in a name such as `app.log.2`.
    pub count: Option<u16>,
    pub backup: bool,
}

/// The files of one directory whose names come from the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Family(u64);

impl Lineage {
    pub fn of(path: &Path) -> Lineage {
        let mut lineage = Lineage::default();
        let mut name = path.file_name().unwrap_or_default().as_bytes().to_vec();
        while let Some(stem) = lineage.strip(&name) {
            let path = path.with_file_name(OsStr::from_bytes(&stem));
            lineage.stems.push(path);
            name = stem;
        }
        lineage
    }

    /// Whether this is the name that a program writes to.
    pub fn is_head(&self) -> bool {
        self.stems.is_empty()
    }

    fn strip(&mut self, name: &[u8]) -> Option<Vec<u8>> {
        let without = |suffix: &str| {
            let stem = name.strip_suffix(suffix.as_bytes());
            stem.filter(|stem| !stem.is_empty()).map(<[u8]>::to_vec)
        };
        if let Some(stem) = without(".gz") {
            return Some(stem);
        }
        if let Some(stem) = BACKUP_SUFFIXES.into_iter().find_map(without) {
            self.backup = true;
            return Some(stem);
        }
        // Only one: `10.0.0.1.log` and `10.0.1.1.log` are not of one family.
        let parts = (!self.rotated && ROTATED.is_match(name)).then(|| ROTATED.captures(name))??;
        self.rotated = true;
        self.count = parts
            .get(2)
            .and_then(|it| str::from_utf8(it.as_bytes()).ok()?.parse().ok());
        Some([&parts[1], parts.get(3).map_or(&[], |it| it.as_bytes())].concat())
    }
}

/// The name that a program writes to, in the family of `path`.
pub fn head_of(path: &Path) -> PathBuf {
    let head = Lineage::of(path).stems.pop();
    head.unwrap_or_else(|| path.to_owned())
}

impl Family {
    pub fn of(path: &Path) -> Family {
        let mut hasher = DefaultHasher::new();
        head_of(path).as_os_str().hash(&mut hasher);
        Family(hasher.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_that_rotation_and_backups_make_lead_back_to_the_log() {
        let names = "app.log.1 app.log.12.gz app.log-20270102 app.log.2027-01-02_10 app.1.log \
                     app-2027-01-02-1.log.gz app.log.20270102-120000 app.log~ app.log.1.bak";
        for name in names.split(' ') {
            assert_eq!(head_of(Path::new(name)), Path::new("app.log"), "{name}");
        }
    }

    #[test]
    fn numbered_neighbours_are_logs_of_their_own() {
        for name in ["app-2.log", "app2.log", "part-00001", "0.log", "a.log.err"] {
            assert!(Lineage::of(Path::new(name)).is_head(), "{name}");
        }
    }
}
