//! The options that name a configuration, or a store.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use wal::LogSpec;

use crate::agent::{Home, Owner};
use crate::channel::Failure;
use crate::config::{CONF_DIR, Finding, Severity};
use crate::inspect::Survey;
use crate::plan::{self, Plan, Registry, Request};

/// Names an agent in a configuration file.
#[derive(Args, Clone)]
pub struct Configuration {
    /// The Flume configuration file. Of several, a later one's keys win, and the first names the store
    #[arg(
        id = "file",
        short = 'f',
        long = "conf-file",
        value_name = "FILE",
        required = true
    )]
    #[arg(short_alias = 'u', alias = "conf-uri", value_parser = PathBufValueParser::new().map(local))]
    pub files: Vec<PathBuf>,
    /// The agent; needed only if the file has several
    #[arg(short, long)]
    name: Option<String>,
    /// The store's directory [default: $STATE_DIRECTORY, or a folder in ~/.local/state/flume-wal]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Sets what `${sys:NAME}` stands for in the file
    #[arg(short = 'D', value_name = "NAME=VALUE")]
    defines: Vec<String>,
}

/// Names a store, by its configuration or by its directory.
#[derive(Args)]
#[command(mut_arg("file", |file| file.required(false).required_unless_present_any(["dir", "data_dir"])))]
pub struct StoreArguments {
    #[command(flatten)]
    configuration: Configuration,
    /// The store's directory, in place of -f
    #[arg(conflicts_with = "data_dir")]
    dir: Option<PathBuf>,
}

/// A configuration that was read.
pub struct Loaded {
    /// Unless a finding is an error.
    pub agent: Option<(Plan, Owner)>,
    pub findings: Vec<Finding>,
}

/// A store, and the logs that its configuration wants, if that is known.
pub struct Target {
    pub home: Home,
    pub specs: Vec<LogSpec>,
}

/// The path that a `file:` URI names. Anything else is a path already.
fn local(path: PathBuf) -> PathBuf {
    let text = path.to_str().unwrap_or_default();
    let of_uri = text.strip_prefix("file://").or(text.strip_prefix("file:"));
    of_uri.map(PathBuf::from).unwrap_or(path)
}

/// The names and values of `-D` options.
pub fn system(defines: &[String]) -> BTreeMap<String, String> {
    let pairs = (defines.iter()).map(|define| define.split_once('=').unwrap_or((define, "")));
    pairs
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

impl Configuration {
    /// This, with the directory that `--conf` names.
    pub fn with_conf_dir(&self, dir: Option<&Path>) -> Configuration {
        let mut with_dir = self.clone();
        with_dir
            .defines
            .extend(dir.map(|dir| format!("{CONF_DIR}={}", dir.display())));
        with_dir
    }

    /// The `-D` options.
    pub fn system(&self) -> BTreeMap<String, String> {
        system(&self.defines)
    }

    pub fn load(&self, registry: &Registry) -> Result<Loaded, Failure> {
        self.check(&self.read()?, registry)
    }

    /// What each file holds.
    pub fn read(&self) -> Result<Vec<Vec<u8>>, Failure> {
        let read = |file: &PathBuf| {
            // The rest of a URI may hold a password.
            if ["http:", "https:"]
                .iter()
                .any(|scheme| file.starts_with(scheme))
            {
                return Err(
                    "a configuration is not fetched over HTTP; save it, and name the file".into(),
                );
            }
            plan::read(file)
                .map_err(|error| format!("cannot read the configuration {file:?}: {error}"))
        };
        Ok(self.files.iter().map(read).collect::<Result<_, String>>()?)
    }

    pub fn check(&self, texts: &[Vec<u8>], registry: &Registry) -> Result<Loaded, Failure> {
        let mut files = self.files.iter().zip(texts);
        let (file, text) = files.next().ok_or("name a configuration with -f")?;
        let later: Vec<_> = files
            .map(|(file, text)| (file.to_string_lossy().into_owned(), text.clone()))
            .collect();
        let request = Request {
            file: &file.to_string_lossy(),
            agent: self.name.as_deref(),
            system: &self.system(),
        };
        let (plan, findings) = Plan::check_layered(text, &later, request, registry);
        let agent = plan.map(|plan| {
            let owner = Owner::new(&plan.agent, file, text);
            (plan, owner)
        });
        Ok(Loaded { agent, findings })
    }

    pub fn home(&self, owner: &Owner) -> Result<Home, Failure> {
        Ok(Home::find(self.data_dir.as_deref(), owner)?)
    }
}

impl StoreArguments {
    pub fn target(&self, registry: &Registry) -> Result<Target, Failure> {
        let named = self
            .dir
            .as_deref()
            .or(self.configuration.data_dir.as_deref())
            .map(Home::at);
        let by_directory = |home| Target {
            home,
            specs: Vec::new(),
        };
        if let (None, Some(home)) = (self.configuration.files.first(), &named) {
            return Ok(by_directory(home.clone()));
        }
        let loaded = self.configuration.load(registry)?;
        if let (None, Some(home)) = (&loaded.agent, &named) {
            // A file that was broken after the agent started is no reason not to look.
            return Ok(by_directory(home.clone()));
        }
        let or_directory = |error| format!("{error}, or name the store's directory in its place");
        let (plan, owner) = loaded.or_errors().map_err(or_directory)?;
        let home = named.map_or_else(|| self.configuration.home(&owner), Ok)?;
        Ok(Target {
            specs: home.logs(&plan),
            home,
        })
    }
}

impl Loaded {
    /// The agent; or else shows the errors, without the warnings.
    pub fn or_errors(self) -> Result<(Plan, Owner), &'static str> {
        let errors = self
            .findings
            .iter()
            .filter(|finding| finding.severity == Severity::Error);
        errors.for_each(|finding| super::complain(format_args!("{finding}\n")));
        self.agent.ok_or("the configuration has errors; mend them")
    }
}

impl Target {
    /// Reads the store, which must exist.
    pub fn survey(&self) -> Result<Survey, Failure> {
        let survey = Survey::take(&self.home.root, &self.specs)?;
        if survey.logs.is_empty() {
            let root = &self.home.root;
            return Err(format!("there is no store in {root:?}; if the agent was given --data-dir, give the same here").into());
        }
        Ok(survey)
    }
}
