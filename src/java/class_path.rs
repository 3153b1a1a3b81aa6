//! Where classes are looked for, in the order of `flume-ng`, and which are there.

use std::env::split_paths;
use std::ffi::OsString;
use std::fs::{self, File};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rawzip::{RECOMMENDED_BUFFER_SIZE, ZipArchive};

use super::{Options, variable};
use crate::config::nearest;

/// A directory of classes may be somebody's home, so the search for a like name is bounded.
const MAX_FILES_SEEN: usize = 20_000;

/// The class path as it is at one moment.
#[derive(PartialEq)]
pub struct ClassPath {
    /// Jars, directories and `DIR/*`, as the JVM takes them.
    pub places: Vec<PathBuf>,
    /// Plugins' directories of native libraries.
    pub native: Vec<PathBuf>,
    /// Each jar and directory that is there; a jar with the time of its last change.
    found: Vec<(PathBuf, Option<SystemTime>)>,
}

impl ClassPath {
    pub fn new(options: &Options) -> ClassPath {
        let home = variable("FLUME_HOME").map(PathBuf::from);
        let mut places = Vec::from_iter(options.conf.clone());
        places.extend(split(&options.class_paths));
        places.extend(split(variable("FLUME_CLASSPATH").as_slice()));
        places.extend(home.iter().map(|home| home.join("lib/*")));
        let mut roots = split(&options.plugin_paths);
        if roots.is_empty() {
            roots.extend(home.map(|home| home.join("plugins.d")));
        }
        let plugins = Vec::from_iter(roots.iter().flat_map(|root| list(root)));
        let within = |name| plugins.iter().map(move |plugin| plugin.join(name));
        let libraries = within("lib").chain(within("libext"));
        places.extend(
            libraries
                .filter(|dir| dir.is_dir())
                .map(|dir| dir.join("*")),
        );

        let found = places.iter().flat_map(|place| expand(place));
        let found = found.filter_map(|path| {
            let facts = path.metadata().ok()?;
            Some((path, facts.modified().ok().filter(|_| !facts.is_dir())))
        });
        ClassPath {
            found: found.collect(),
            native: within("native").filter(|dir| dir.is_dir()).collect(),
            places,
        }
    }

    /// The first jar or directory that has `class`.
    pub fn find(&self, class: &str) -> Option<&Path> {
        let file = format!("{}.class", class.replace('.', "/"));
        let is_it = |name: &[u8]| match name == file.as_bytes() {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        };
        let has_it = |path: &&Path| match path.is_dir() {
            true => path.join(&file).is_file(),
            false => each_in_jar(path, is_it).is_ok_and(|flow| flow.is_break()),
        };
        self.paths().find(has_it)
    }

    /// The class that `class`, which is not there, was most likely meant to be: one of that name
    /// in another package, or a like name in its own.
    pub fn nearest(&self, class: &str) -> Option<String> {
        let wanted = Name::of(class);
        let (mut namesakes, mut neighbours) = (Vec::new(), Vec::new());
        let mut consider = |file: &str| {
            let Some(other) = file.strip_suffix(".class").map(|it| it.replace('/', ".")) else {
                return;
            };
            let name = Name::of(&other);
            if name.outer.eq_ignore_ascii_case(wanted.outer) {
                namesakes.push(other);
            } else if name.package == wanted.package || name.full_outer == wanted.package {
                neighbours.push(other);
            }
        };
        for path in self.paths() {
            each_in_directory(path, &mut consider);
            let _ = each_in_jar(path, |name| {
                consider(&String::from_utf8_lossy(name));
                ControlFlow::Continue(())
            });
        }
        let neighbour = nearest(class, neighbours.iter().map(String::as_str)).map(str::to_owned);
        let candidates = namesakes.into_iter().chain(neighbour);
        candidates.min_by_key(|other| strsim::levenshtein(other, class))
    }

    /// Each place, with what is amiss there.
    pub fn describe(&self) -> Vec<String> {
        let describe = |place: &PathBuf| {
            let paths = expand(place);
            let mut files = paths.iter().filter(|path| path.is_file());
            let broken = files.find(|jar| each_in_jar(jar, |_| ControlFlow::Break(())).is_err());
            let remark = match broken {
                Some(jar) => format!(" ({} cannot be read as a jar)", jar.display()),
                None if !paths.iter().any(|path| path.exists()) => " (nothing is there)".into(),
                None if place.is_dir() && !expand(&place.join("*")).is_empty() => {
                    " (add `/*` for the jars in it)".into()
                }
                None => String::new(),
            };
            format!("{}{remark}", place.display())
        };
        self.places.iter().map(describe).collect()
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.found.iter().map(|(path, _)| path.as_path())
    }
}

/// The parts of a class's name.
struct Name<'a> {
    package: &'a str,
    /// The outermost class, without the package and with it.
    outer: &'a str,
    full_outer: &'a str,
}

impl Name<'_> {
    fn of(class: &str) -> Name<'_> {
        let full_outer = class.split('$').next().unwrap_or(class);
        let (package, outer) = full_outer.rsplit_once('.').unwrap_or(("", full_outer));
        Name {
            package,
            outer,
            full_outer,
        }
    }
}

/// `paths` as the JVM takes a list of them.
pub fn join<P: AsRef<Path>>(paths: impl IntoIterator<Item = P>) -> OsString {
    let paths = paths.into_iter().map(|path| path.as_ref().into());
    Vec::<OsString>::from_iter(paths).join(":".as_ref())
}

fn split(lists: &[OsString]) -> Vec<PathBuf> {
    let paths = lists.iter().flat_map(split_paths);
    paths.filter(|path| !path.as_os_str().is_empty()).collect()
}

fn expand(place: &Path) -> Vec<PathBuf> {
    if !place.ends_with("*") {
        return vec![place.to_owned()];
    }
    let mut files = list(&place.with_file_name("."));
    files.retain(|file| (file.extension()).is_some_and(|end| end == "jar" || end == "JAR"));
    files
}

fn list(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.sort();
    paths
}

fn each_in_jar(
    jar: &Path,
    mut each: impl FnMut(&[u8]) -> ControlFlow<()>,
) -> Result<ControlFlow<()>, rawzip::Error> {
    // Opening anything else, a pipe say, could block.
    if !jar.is_file() {
        return Ok(ControlFlow::Continue(()));
    }
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_file(File::open(jar)?, &mut buffer)?;
    let mut entries = archive.entries(&mut buffer);
    while let Some(entry) = entries.next_entry()? {
        if each(entry.file_path().as_bytes()).is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

fn each_in_directory(root: &Path, each: &mut impl FnMut(&str)) {
    let mut paths = list(root);
    for _ in 0..MAX_FILES_SEEN {
        let Some(path) = paths.pop() else {
            return;
        };
        paths.extend(list(&path));
        each(&path.strip_prefix(root).unwrap_or(&path).to_string_lossy());
    }
}
