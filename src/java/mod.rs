//! Runs users' Java sources, interceptors and sinks, against their own Flume jars, in one JVM
//! beside the agent.
//!
//! Planning only looks into jars. The JVM starts when the first component needs it, and ends with
//! the last; only a class that has brought it down gets one of its own.
//!
//! Its side is the source in `sidecar/`, which is compiled on first use, so that building
//! flume-wal takes no Java.

mod class_path;
mod compile;
mod interceptor;
mod jvm;
mod link;
mod lookup;
mod message;
mod sink;
mod source;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::channel::Failure;
use crate::machine::variable;
use class_path::ClassPath;
use jvm::Jvm;
pub use link::Class;
pub use source::Manner;

/// The short name of the type of every Java component.
pub const KIND: &str = "java";

/// What the command line says about Java.
#[derive(Clone, Debug)]
pub struct Options {
    /// Flume's directory of settings, in which classes find those of their logging.
    pub conf: Option<PathBuf>,
    /// Lists of jars, directories and `DIR/*`, with colons between.
    pub class_paths: Vec<OsString>,
    /// Lists of directories of plugins. With none, it is `$FLUME_HOME/plugins.d`.
    pub plugin_paths: Vec<OsString>,
    /// Options for the JVM.
    pub jvm: Vec<String>,
    /// How long the JVM may be silent, or an interceptor busy with one call.
    pub patience: Duration,
    /// Whether planning makes sure that classes are there. A command that only needs a
    /// configuration to find a store does not.
    pub looks_up: bool,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            conf: None,
            class_paths: Vec::new(),
            plugin_paths: Vec::new(),
            jvm: Vec::new(),
            patience: Duration::from_secs(30),
            looks_up: false,
        }
    }
}

/// Where Java classes are, and the JVM that runs them. Its clones share that.
#[derive(Clone, Default)]
pub struct Java {
    options: Arc<Options>,
    running: Arc<Mutex<Weak<Jvm>>>,
}

impl Java {
    /// It starts nothing yet.
    pub fn new(options: Options) -> Java {
        Java {
            options: Arc::new(options),
            running: Arc::default(),
        }
    }

    /// The JVM that is running, or a new one if that has ended or a jar has changed since it began.
    fn shared_jvm(&self, class_path: ClassPath) -> Result<Arc<Jvm>, Failure> {
        let mut running = self.running.lock();
        if let Some(jvm) = running.upgrade().filter(|jvm| jvm.serves(&class_path)) {
            return Ok(jvm);
        }
        let jvm = Jvm::start(&self.options, class_path)?;
        *running = Arc::downgrade(&jvm);
        Ok(jvm)
    }
}

/// The `java` of `$JAVA_HOME`, or else of `$PATH`.
fn launcher() -> Result<PathBuf, String> {
    if let Some(home) = variable("JAVA_HOME") {
        let java = PathBuf::from(&home).join("bin/java");
        return (java.canonicalize()).map_err(|_| format!("JAVA_HOME, {home:?}, has no bin/java"));
    }
    let path = variable("PATH").unwrap_or_default();
    let mut found = std::env::split_paths(&path).flat_map(|dir| dir.join("java").canonicalize());
    (found.find(|java| java.is_file()))
        .ok_or_else(|| "there is no `java` on the PATH, and JAVA_HOME is not set".into())
}
