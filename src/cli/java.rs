//! The options for Java components, spelt as by `flume-ng`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::target::Configuration;
use crate::java::{Java, Options};
use crate::plan::Registry;

#[derive(clap::Args)]
#[command(next_help_heading = "For Java classes")]
pub struct JavaArguments {
    /// Jars, directories and `DIR/*`, with colons between. They come before $FLUME_HOME/lib
    #[arg(short = 'C', long, value_name = "PATH")]
    classpath: Vec<OsString>,
    /// Directories of plugins, each with its jars in `lib` [default: $FLUME_HOME/plugins.d]
    #[arg(long, value_name = "PATH")]
    plugins_path: Vec<OsString>,
    /// Flume's directory of settings, which goes on the class path, and may hold Hadoop's configuration
    /// and a flume-env.sh with `-Dflume.monitoring.*`
    #[arg(short, long, value_name = "DIR")]
    pub conf: Option<PathBuf>,
    /// An option for the JVM, as in -Xmx1g. It gets those with -D too
    #[arg(short = 'X', value_name = "OPTION")]
    jvm: Vec<String>,
    /// After this long a silent JVM or a busy interceptor counts as hung; a sink gets ten times as long
    #[arg(long, value_name = "SECONDS", default_value_t = Options::default().patience.as_secs())]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    java_timeout: u64,
    /// `-javaagent:...` reads as `-j` with a value
    #[arg(short = 'j', hide = true)]
    java_agents: Vec<String>,
    /// And `-agentlib:...` and `-agentpath:...` as `-a`
    #[arg(short = 'a', hide = true)]
    native_agents: Vec<String>,
}

impl JavaArguments {
    /// What it takes to give again those options that say where things are, and the JVM's own.
    pub fn words(&self) -> impl Iterator<Item = OsString> {
        let conf = self.conf.iter().map(|dir| ("-c", dir.into()));
        let paths = self.classpath.iter().map(|path| ("-C", path.clone()));
        let plugins = self
            .plugins_path
            .iter()
            .map(|path| ("--plugins-path", path.clone()));
        let pairs = conf
            .chain(paths)
            .chain(plugins)
            .flat_map(|(option, value)| [option.into(), value]);
        pairs.chain(self.jvm.iter().map(|rest| format!("-X{rest}").into()))
    }

    /// `registry`, with the classes that these options reach.
    pub fn add_to(&self, registry: &Registry, configuration: &Configuration) -> Registry {
        let defines = configuration.system().into_iter();
        let mut jvm = Vec::from_iter(defines.map(|(name, value)| format!("-D{name}={value}")));
        jvm.extend(self.jvm.iter().map(|rest| format!("-X{rest}")));
        // flume-ng also has an `-a` of its own, which is not for the JVM.
        let agents = (self.java_agents.iter().map(|rest| format!("-j{rest}")))
            .chain(self.native_agents.iter().map(|rest| format!("-a{rest}")));
        jvm.extend(agents.filter(|option| option.contains("agent")));
        let java = Java::new(Options {
            conf: self.conf.clone(),
            class_paths: self.classpath.clone(),
            plugin_paths: self.plugins_path.clone(),
            jvm,
            patience: Duration::from_secs(self.java_timeout),
            looks_up: true,
        });
        Registry {
            java,
            ..registry.clone()
        }
    }
}
