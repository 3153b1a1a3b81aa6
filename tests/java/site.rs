//! An installation of Flume with the classes of `classes/` as a plugin, and agents that use it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use harness::{Agent, Config, Readback, RolledFiles, Scratch, TailedFile, files_under, output_of};
use rustix::process::{Pid, Signal, kill_process};

pub const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const SCRATCH: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/java");
const FRUGAL: &str = "JAVA_OPTS=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmx128m";

/// What `FLUME_HOME` is for the agents.
pub static HOME: LazyLock<String> = LazyLock::new(|| {
    let real = std::env::var("FLUME_HOME").expect("FLUME_HOME, from tests/peers/fetch-flume");
    let home = Path::new(SCRATCH).join("flume");
    let _ = fs::remove_dir_all(&home);
    fs::create_dir_all(home.join("plugins.d/demo/lib")).unwrap();
    let lib = Path::new(&real).join("lib").canonicalize().unwrap();
    std::os::unix::fs::symlink(lib, home.join("lib")).unwrap();
    let classes = home.join("classes");
    compile(
        &home.join("lib/*"),
        &files_under(&Path::new(ROOT).join("tests/java/classes")),
        &classes,
    );
    let jar = home.join("plugins.d/demo/lib/demo.jar");
    output_of(
        Command::new("jar")
            .arg("cf")
            .arg(jar)
            .arg("-C")
            .arg(classes)
            .arg("."),
    );
    home.display().to_string()
});

/// Compiles for Java 8, with all of the linter but its complaints of other people's jars.
pub fn compile(class_path: &Path, sources: &[PathBuf], to: &Path) {
    let mut javac = Command::new("javac");
    javac.args([
        "-J-XX:TieredStopAtLevel=1",
        "--release",
        "8",
        "-encoding",
        "UTF-8",
    ]);
    javac.args(["-Xlint:all,-path,-options", "-Werror", "-proc:none", "-cp"]);
    output_of(javac.arg(class_path).arg("-d").arg(to).args(sources));
}

/// A directory with these jars from Maven.
pub fn jars(name: &str, coordinates: &[&str]) -> PathBuf {
    let dir = Path::new(SCRATCH).join(name);
    output_of(
        Command::new(format!("{ROOT}/tests/interop/maven"))
            .arg(&dir)
            .args(coordinates),
    );
    dir.join("lib")
}

/// An agent that is not yet started, with one channel, `c1`.
pub struct Site {
    pub agent: Agent,
    pub input: TailedFile,
    pub output: RolledFiles,
    pub dir: Scratch,
}

impl Site {
    /// From the tailed file to rolled files, but for what the properties of either end say.
    /// `DIR` in them is the site's directory.
    pub fn new(source: &str, sink: &str) -> Site {
        let dir = Scratch::new();
        let mut site = Site {
            agent: Agent::new(BINARY, &dir, &""),
            input: TailedFile::create(dir.join("in/app.log")),
            output: RolledFiles::new(dir.join("out")),
            dir,
        };
        fs::create_dir_all(site.output.dir()).unwrap();
        site.configure(source, sink);
        site.set_variables(&[]);
        site
    }

    pub fn configure(&self, source: &str, sink: &str) {
        let end = |usual: String, own: &str| {
            let own = own
                .replace("; ", "\n")
                .replace("DIR/", &format!("{}/", self.dir.display()));
            if own.starts_with("type") {
                own
            } else {
                usual + &own
            }
        };
        let config = Config::new()
            .source("r1", "c1", &end(self.input.properties(), source))
            .channel("c1", "type = file")
            .sink("k1", "c1", &end(self.output.properties(), sink));
        self.agent.configure(&config);
    }

    /// Gives later starts the installation, and then these variables.
    pub fn set_variables(&mut self, variables: &[&str]) {
        let (home, cache) = (
            format!("FLUME_HOME={}", *HOME),
            format!("XDG_CACHE_HOME={SCRATCH}"),
        );
        self.agent
            .wrap(&[&["env", &home, &cache, FRUGAL], variables].concat());
    }

    /// Waits until the channel has delivered this many events, and stops the agent.
    #[track_caller]
    pub fn finish(&mut self, events: u64) {
        self.agent.wait_until_delivered("c1", events);
        self.agent.terminate();
        self.agent.inspect().channel("c1").assert_balanced();
    }

    /// The JVMs that the agent has started so far.
    pub fn jvms(&self) -> Vec<i32> {
        let log = self.agent.log();
        let ids = log
            .lines()
            .filter_map(|line| line.split_once("the JVM starts, as process "));
        ids.map(|(_, id)| id.parse().unwrap()).collect()
    }

    /// Signals the running JVM, and waits until another delivers.
    pub fn upset_jvm(&mut self, signal: Signal) {
        let jvms = self.wait_for_progress();
        self.signal_jvm(signal);
        harness::wait_until("another JVM starts", || self.jvms().len() > jvms.len());
        self.wait_for_progress();
    }

    pub fn signal_jvm(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.jvms().pop().unwrap()).unwrap(), signal).unwrap();
    }

    fn wait_for_progress(&mut self) -> Vec<i32> {
        let before = self.output.progress();
        self.agent
            .wait_until("it delivers", |_| self.output.progress() > before);
        self.jvms()
    }
}

/// The properties of a source with one interceptor, which the class `demo.NAME` builds.
pub fn intercepted(name: &str) -> String {
    format!("interceptors = i; interceptors.i.type = demo.{name}$Builder")
}

/// Whether the process is there and more than a zombie.
pub fn is_alive(id: i32) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
