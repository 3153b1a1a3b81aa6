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
    let day = r"\d{4}[-._]?\d\d[-._]?\d\d|\d\d[-._]\d\d[-._]\d{4}";
    let date = format!(r"[-._]((?:{day})(?:[-._T:]?\d)*)");
    regex(&format!(r"(.+?)(?:{count}|{date})({EXTENSION})?"))
});

/// log4j2's `app-%i.log`.
static INDEXED: LazyLock<Regex> = LazyLock::new(|| {
    let compressed = COMPRESSED_SUFFIXES.map(regex::escape).join("|");
    regex(&format!(r"(.+)[-_]\d{{1,4}}({EXTENSION})(?:{compressed})?"))
});

/// The name under which rsync writes a file before it renames it.
static STAGED: LazyLock<Regex> = LazyLock::new(|| regex(r"\.(.+)\.[a-zA-Z0-9]{6}"));

const EXTENSION: &str = r"\.[a-zA-Z]{2,4}";

fn regex(whole_name: &str) -> Regex {
    Regex::new(&format!("(?s-u)^{whole_name}$")).expect("a valid pattern")
}

pub const COMPRESSED_SUFFIXES: [&str; 4] = [".gz", ".bz2", ".xz", ".zst"];

const BACKUP_SUFFIXES: [&str; 8] = [
    ".bak", ".backup", ".old", ".orig", ".copy", ".save", ".tmp", "~",
];

/// A name taken apart: `app.log.1.gz` comes from `app.log.1`, which comes from `app.log`.
#[derive(Default)]
pub struct Naming {
    /// The paths that it comes from, nearest first.
    pub stems: Vec<PathBuf>,
    /// The stem that is left once the outermost count or date is taken off.
    pub rotated_from: Option<PathBuf>,
    /// That count, as in `app.log.2`, or that date.
    pub count: Option<u16>,
    pub date: Option<Vec<u8>>,
    /// Whether it stands before the extension.
    inner: bool,
    /// Whether no further count or date is taken off.
    bare: bool,
    pub backup: bool,
    /// Whether it is being written to take the place of its first stem.
    pub staged: bool,
}

/// The files of one directory whose names come from the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Family(u64);

impl Naming {
    pub fn of(path: &Path) -> Naming {
        let mut naming = Naming::default();
        let mut name = path.file_name().unwrap_or_default().as_bytes().to_vec();
        while let Some(stem) = naming.strip(&name) {
            let path = path.with_file_name(OsStr::from_bytes(&stem));
            if naming.rotated_from.is_none() && (naming.count.is_some() || naming.date.is_some()) {
                naming.rotated_from = Some(path.clone());
            }
            naming.stems.push(path);
            name = stem;
        }
        naming
    }

    /// Whether this is the name that a program writes to.
    pub fn is_head(&self) -> bool {
        self.stems.is_empty()
    }

    /// The log that this was rotated or copied from.
    pub fn log(&self) -> Option<&PathBuf> {
        self.rotated_from.as_ref().or(self.stems.last())
    }

    /// Whether a program might write to this name, as to `worker.1.log` or `app-2027-01-02.log`.
    pub fn may_be_live(&self) -> bool {
        self.is_head() || (self.inner && self.stems.len() == 1)
    }

    /// Whether this may as well be another process's log as a rotated one, like `app.2.log`.
    pub fn may_be_sibling(&self) -> bool {
        self.count.is_some() && self.may_be_live()
    }

    fn strip(&mut self, name: &[u8]) -> Option<Vec<u8>> {
        let without = |suffix: &str| {
            let stem = name.strip_suffix(suffix.as_bytes());
            stem.filter(|stem| !stem.is_empty()).map(<[u8]>::to_vec)
        };
        if let Some(stem) = COMPRESSED_SUFFIXES.into_iter().find_map(without) {
            return Some(stem);
        }
        if let Some(stem) = BACKUP_SUFFIXES.into_iter().find_map(without) {
            self.backup = true;
            return Some(stem);
        }
        if name.starts_with(b".")
            && let Some(parts) = STAGED.captures(name).filter(|_| self.stems.is_empty())
        {
            (self.backup, self.staged) = (true, true);
            return Some(parts[1].to_vec());
        }
        let parts = (!self.bare && ROTATED.is_match(name)).then(|| ROTATED.captures(name))??;
        let [count, date, extension] = [2, 3, 4].map(|at| parts.get(at).map(|it| it.as_bytes()));
        // One at the end and one before the extension: `10.0.0.1.log.1` is of the family of
        // `10.0.0.1.log`, and `10.0.1.1.log` is not.
        self.bare = extension.is_some();
        if self.rotated_from.is_none() {
            self.count = count.and_then(|it| str::from_utf8(it).ok()?.parse().ok());
            (self.date, self.inner) = (date.map(<[u8]>::to_vec), extension.is_some());
        } else if extension.is_none() {
            return None;
        }
        Some([&parts[1], extension.unwrap_or_default()].concat())
    }
}

/// `app.log`, for `app.2.log`, `app-2.log` or those compressed. Such a name alone does not say
/// whether the file was rotated from that log or is its neighbour.
pub fn unnumbered(path: &Path) -> Option<PathBuf> {
    let naming = Naming::of(path);
    if naming.rotated_from.is_some() {
        let numbered = naming.inner && naming.count.is_some();
        return naming.rotated_from.filter(|_| numbered);
    }
    let parts = INDEXED.captures(path.file_name()?.as_bytes())?;
    Some(path.with_file_name(OsStr::from_bytes(&[&parts[1], &parts[2]].concat())))
}

/// The name that the file at `path` had before it was compressed, if it is named as such a one.
pub fn unpacked(path: &Path) -> Option<&Path> {
    let name = path.as_os_str().as_bytes();
    let without = |suffix: &str| name.strip_suffix(suffix.as_bytes());
    let plain = COMPRESSED_SUFFIXES.into_iter().find_map(without)?;
    Some(Path::new(OsStr::from_bytes(plain)))
}

/// The name that a program writes to, in the family of `path`.
pub fn head_of(path: &Path) -> PathBuf {
    let head = Naming::of(path).stems.pop();
    head.unwrap_or_else(|| path.to_owned())
}

impl Family {
    pub fn of(path: &Path) -> Family {
        let mut hasher = DefaultHasher::new();
        head_of(path).as_os_str().hash(&mut hasher);
        Family(hasher.finish())
    }

    /// That of a file at `path` which is followed because it comes from `origin`.
    pub fn of_rotated(path: &Path, origin: &Path) -> Family {
        let moved = path.as_os_str() != origin.as_os_str();
        match moved && unnumbered(path).is_some_and(|log| log == origin) {
            true => Family::of(origin),
            false => Family::of(path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_that_rotation_and_backups_make_lead_back_to_the_log() {
        let names = "app.log.1 app.log.12.gz app.log-20270102 app.log.2027-01-02_10 app.1.log \
                     app-2027-01-02-1.log.gz app.log.20270102-120000 app.log~ app.log.1.bak \
                     app-01-02-2027-3.log app.log-02-01-2027-1798891200 app.1.log.2.gz \
                     .app.log.Xy12Z0 app.log.1.xz app.log-20270102.zst app.2.log.bz2";
        for name in names.split(' ') {
            assert_eq!(head_of(Path::new(name)), Path::new("app.log"), "{name}");
        }
    }

    #[test]
    fn numbered_neighbours_are_logs_of_their_own() {
        for name in ["app-2.log", "app2.log", "part-00001", "0.log", "a.log.err"] {
            assert!(Naming::of(Path::new(name)).is_head(), "{name}");
        }
    }
}
