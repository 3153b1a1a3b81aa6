//! Commands that work when they are pasted.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::text::shell_word;

/// This program: its bare name if the shell would find it by that, and else its path.
static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    const NAME: &str = "flume-wal";
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).find_map(|dir| dir.join(NAME).canonicalize().ok());
    match std::env::current_exe() {
        Ok(own) if own.exists() && found.as_ref() != Some(&own) => shell_word(own),
        _ => NAME.into(),
    }
});

/// How an agent was started, less anything that may be a secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// Its name.
    pub agent: String,
    /// The id of its user.
    pub user: u32,
    /// The unit of systemd that it ran as.
    pub unit: Option<String>,
    /// The names of the environment's variables that its configuration refers to.
    pub variables: Vec<String>,
    /// Its working directory, on which paths in its configuration may depend.
    pub directory: OsString,
    /// Its configuration's files, as absolute paths.
    pub files: Vec<OsString>,
    /// Its other options.
    pub options: Vec<OsString>,
    /// The names of the `-D` options that are not among those.
    pub withheld: Vec<String>,
}

/// What the commands for one store are made of.
#[derive(Clone)]
pub struct Place {
    /// The store's directory.
    pub root: PathBuf,
    /// How its agent was last started, if that is known.
    pub launch: Option<Launch>,
    /// The id of its agent's user.
    pub user: Option<u32>,
    /// The same, if commands that open the store must be run as that user and we are another.
    pub sudo: Option<u32>,
}

impl Place {
    /// The command `verb` with `options`, each of which is a name and a value.
    pub fn command(&self, verb: &str, options: &[(&str, &str)]) -> String {
        self.as_user(&[]) + &command(verb, &self.root) + &flags(options)
    }

    /// The same, with the agent's configuration and in its directory.
    pub fn configured(&self, verb: &str, options: &[(&str, &str)]) -> Option<String> {
        let launch = self.launch.as_ref()?;
        // Without its value the reference would stay as it is written, in a path say.
        let demand = |name| format!("export {name}=\"${{{name}?}}\" && ");
        let file = |file| format!(" -f {}", shell_word(file));
        Some(format!(
            "{}cd {} && {}{} {verb} -n {}{} --data-dir {}{}",
            String::from_iter(launch.variables.iter().map(demand)),
            shell_word(&launch.directory),
            self.as_user(&launch.variables),
            *PROGRAM,
            shell_word(&launch.agent),
            String::from_iter(launch.files.iter().map(file)),
            shell_word(&self.root),
            flags(options)
        ))
    }

    /// Starts the agent as it was last started.
    pub fn start(&self) -> Option<String> {
        let options = self.launch.iter().flat_map(|launch| &launch.options);
        let options = options.map(|option| format!(" {}", shell_word(option)));
        Some(self.configured("agent", &[])? + &String::from_iter(options))
    }

    /// Adds a line to the configuration that gives the property `key` of `channel` this `value`.
    pub fn set(&self, channel: &str, key: &str, value: u64) -> Option<String> {
        let launch = self.launch.as_ref()?;
        let file = Path::new(launch.files.last()?);
        let key = format!("{}.channels.{channel}.{key}", launch.agent);
        let key = ["\\", "=", ":", " "]
            .iter()
            .fold(key, |key, mark| key.replace(mark, &format!("\\{mark}")));
        let line = shell_word(format!("{key} = {value}"));
        (file.is_file()).then(|| format!(r"printf '\n%s\n' {line} >> {}", shell_word(file)))
    }

    fn as_user(&self, variables: &[String]) -> String {
        match (self.sudo, variables) {
            (None, _) => String::new(),
            (Some(user), []) => format!("sudo -u '#{user}' "),
            (Some(user), names) => format!("sudo -u '#{user}' --preserve-env={} ", names.join(",")),
        }
    }

    /// What to call the configuration in a sentence.
    pub fn file(&self) -> String {
        let first = self.launch.iter().flat_map(|launch| &launch.files).next();
        first.map_or("the configuration".into(), shell_word)
    }
}

fn flags(options: &[(&str, &str)]) -> String {
    let flag = |&(name, value): &(&str, &str)| match value {
        "" => format!(" --{name}"),
        value => format!(" --{name}={}", shell_word(value)),
    };
    options.iter().map(flag).collect()
}

/// The command `verb` for the store in `root`.
pub fn command(verb: &str, root: impl AsRef<OsStr>) -> String {
    format!("{} {verb} {}", *PROGRAM, shell_word(root))
}

/// For a log that the manifest lists and that is not there.
pub fn absent(root: &Path, channel: &str) -> String {
    let forget = command("repair", root) + &flags(&[("forget", channel)]);
    format!("Mount its volume or, if it is gone for good, run `{forget}`")
}

/// For damage.
pub fn damaged(root: &Path) -> String {
    format!(
        "Check the disk, then run `{}` to look for more and to clear this report",
        command("repair", root)
    )
}

/// For events in a log that the configuration no longer has.
pub fn stranded(root: &Path) -> String {
    format!(
        "They are kept, and `{}` says how to have them delivered",
        command("inspect", root)
    )
}
