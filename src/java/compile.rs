//! Compiles the sidecar with the user's own Java, once, into a cache.
//!
//! The compiler runs as a class of that Java, not as `javac`: many a JRE has it without the
//! command, and on one that does not, Eclipse's compiler runs.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::class_path::{ClassPath, join};
use super::lookup::OF_FLUME;
use super::variable;
use crate::channel::Failure;

macro_rules! sources {
    ($($file:literal),+) => { [$(($file, include_str!(concat!("sidecar/", $file)))),+] };
}

const SOURCES: [(&str, &str); 7] = sources![
    "Events.java",
    "Host.java",
    "InterceptorHost.java",
    "Message.java",
    "Sidecar.java",
    "SinkHost.java",
    "SourceHost.java"
];

const JAVAC: &str = "com.sun.tools.javac.Main";
const ECJ: &str = "org.eclipse.jdt.internal.compiler.batch.Main";

/// Made last, once all classes are durable.
const COMPLETE: &str = "complete";

/// The directory that has the sidecar's classes for `java`.
pub fn sidecar(java: &Path, class_path: &ClassPath) -> Result<PathBuf, Failure> {
    let mut key = crc32fast::Hasher::new();
    SOURCES.iter().for_each(|(_, it)| key.update(it.as_bytes()));
    key.update(format!("{java:?} {}", java.metadata()?.mtime()).as_bytes());
    let dir = cache(&format!("sidecar-{:08x}", key.finalize()))?;
    let build = || -> Result<(), Failure> {
        let lock = File::open(&dir)?;
        lock.lock()?;
        if !dir.join(COMPLETE).exists() {
            compile(java, class_path, &dir)?;
            let classes = dir.join("flumewal");
            fs::read_dir(&classes)?.try_for_each(|class| File::open(class?.path())?.sync_all())?;
            File::open(classes)?.sync_all()?;
            File::create(dir.join(COMPLETE))?;
        }
        Ok(())
    };
    build().map_err(|why| format!("the sidecar cannot be compiled in {dir:?}: {why}"))?;
    Ok(dir)
}

fn compile(java: &Path, class_path: &ClassPath, dir: &Path) -> Result<(), Failure> {
    let mut command = Command::new(java);
    command.args(["-XX:TieredStopAtLevel=1", "-cp"]);
    match class_path.find(ECJ) {
        Some(ecj) => command.arg(ecj).args([ECJ, "-1.8"]),
        // Java 8 keeps its compiler in this jar, beside its `bin` or its `jre`.
        None => {
            let homes = java.ancestors().skip(2).take(2);
            (command.arg(join(homes.map(|home| home.join("lib/tools.jar"))))).arg(JAVAC)
        }
    };
    let jars = OF_FLUME.iter().filter_map(|class| class_path.find(class));
    command
        .args(["-nowarn", "-proc:none", "-cp"])
        .arg(join(jars));
    command.arg("-d").arg(dir);
    for (name, text) in SOURCES {
        fs::write(dir.join(name), text)?;
        command.arg(dir.join(name));
    }
    let output = command.stdin(Stdio::null()).output()?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    if said.contains(JAVAC) {
        let remedy =
            "set JAVA_HOME to a JDK, or put the jar of Eclipse's compiler, ecj, on the class path";
        return Err(format!("{java:?} has no compiler; {remedy}").into());
    }
    let said = Vec::from_iter(said.lines().take(6).map(str::trim)).join(" ");
    Err(format!("it takes Java 8 and Flume 1.7 or later, and the compiler says: {said}").into())
}

/// The directory `name` in the first of the usual places that can be had.
fn cache(name: &str) -> Result<PathBuf, Failure> {
    let user = rustix::process::geteuid().as_raw();
    let within = |name, dir| variable(name).map(|base| Path::new(&base).join(dir));
    let roots = [
        within("CACHE_DIRECTORY", "flume-wal"),
        within("XDG_CACHE_HOME", "flume-wal"),
        within("HOME", ".cache/flume-wal"),
        Some(std::env::temp_dir().join(format!("flume-wal-cache-{user}"))),
    ];
    let claim = |root: &PathBuf| -> io::Result<PathBuf> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700).create(root)?;
        // What is in it will be run, so nobody else may have put it there.
        let facts = root.symlink_metadata()?;
        if facts.uid() != user || facts.mode() & 0o022 != 0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        builder.create(root.join(name))?;
        Ok(root.join(name))
    };
    let roots = Vec::from_iter(roots.into_iter().flatten());
    roots
        .iter()
        .find_map(|root| claim(root).ok())
        .ok_or_else(|| {
            let remedy = "set XDG_CACHE_HOME to a directory that only the agent's user can write";
            format!("the sidecar's classes can be kept in none of {roots:?}; {remedy}").into()
        })
}
