//! The options that name a configuration, or a store.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{ArgGroup, Args};
use wal::LogSpec;

use crate::agent::{Home, Owner};
use crate::channel::Failure;
use crate::config::{CONF_DIR, Finding, Severity};
use crate::inspect::Survey;
use crate::inspect::remedy::Launch;
use crate::machine::absolute;
use crate::monitor::flume_env::{self, HOME_OPTION};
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
#[command(mut_arg("file", |file| file.required(false)))]
#[command(group = ArgGroup::new("store").args(["file", "dir", "data_dir"]).multiple(true).required(true))]
pub struct StoreArguments {
    #[command(flatten)]
    pub configuration: Configuration,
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
    /// Made without running any filter, so it serves only to look.
    pub plan: Option<Plan>,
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

/// The names of those variables of our environment that `texts` refer to.
fn variables_in(texts: &[Vec<u8>]) -> Vec<String> {
    let reference =
        regex::bytes::Regex::new(r#"\$\{(?:env:|[^\s\[{}]+\[['"]?)?([A-Za-z_][A-Za-z0-9_]*)"#)
            .expect("a valid pattern");
    let found = texts.iter().flat_map(|text| reference.captures_iter(text));
    let names =
        BTreeSet::from_iter(found.map(|found| String::from_utf8_lossy(&found[1]).into_owned()));
    names
        .into_iter()
        .filter(|name| std::env::var_os(name).is_some())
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

    /// Takes the home that the `flume-env.sh` in `conf` gives Java, unless the command line has one.
    pub fn adopt_home(&mut self, conf: Option<&Path>) {
        let home = conf.and_then(|dir| flume_env::read(dir).remove(HOME_OPTION));
        self.defines
            .splice(..0, home.map(|home| format!("{HOME_OPTION}={home}")));
    }

    /// Makes its paths mean the same in any working directory.
    pub fn make_absolute(&mut self) -> std::io::Result<()> {
        for path in self.files.iter_mut().chain(&mut self.data_dir) {
            *path = std::path::absolute(&path)?;
        }
        Ok(())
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
        let (plan, findings) = self.with(texts, |text, later, request| {
            Plan::check_layered(text, later, request, registry)
        })?;
        let agent = plan.map(|plan| {
            let owner = Owner::new(&plan.agent, &self.files[0], &texts[0]);
            (plan, owner)
        });
        Ok(Loaded { agent, findings })
    }

    /// How the agent of `plan`, which came of `texts`, is started with this and with `options`.
    pub fn launch(&self, plan: &Plan, texts: &[Vec<u8>], mut options: Vec<OsString>) -> Launch {
        let is_harmless = |name: &str| {
            name.starts_with(crate::monitor::PREFIX)
                || ["flume.root.logger", HOME_OPTION].contains(&name)
        };
        let (harmless, withheld): (Vec<_>, Vec<_>) = self
            .system()
            .into_iter()
            .partition(|(name, _)| is_harmless(name));
        options.extend(
            harmless
                .iter()
                .map(|(name, value)| format!("-D{name}={value}").into()),
        );
        Launch {
            agent: plan.agent.clone(),
            user: rustix::process::geteuid().as_raw(),
            unit: crate::agent::systemd::unit(),
            variables: variables_in(texts),
            directory: absolute(Path::new(".")).into(),
            files: self
                .files
                .iter()
                .map(|file| absolute(file).into())
                .collect(),
            options,
            withheld: withheld.into_iter().map(|(name, _)| name).collect(),
        }
    }

    /// Calls `read` with the first of `texts`, the later ones by name, and what is asked of them.
    fn with<T>(
        &self,
        texts: &[Vec<u8>],
        read: impl FnOnce(&[u8], &[(String, Vec<u8>)], Request) -> T,
    ) -> Result<T, Failure> {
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
        Ok(read(text, &later, request))
    }

    pub fn home(&self, owner: &Owner) -> Result<Home, Failure> {
        Ok(Home::find(self.data_dir.as_deref(), owner)?)
    }
}

impl StoreArguments {
    pub fn is_named(&self) -> bool {
        self.named().is_some() || !self.configuration.files.is_empty()
    }

    /// Finds the store. A file that was broken after the agent started is no reason not to.
    pub fn target(&self, registry: &Registry) -> Result<Target, Failure> {
        if let Some(file) = self.dir.as_ref().filter(|dir| dir.is_file()) {
            return Err(format!("{file:?} is no directory; name a configuration with -f").into());
        }
        let configuration = &self.configuration;
        let texts = match (configuration.read(), self.named()) {
            (Ok(texts), _) if !texts.is_empty() => texts,
            (_, Some(home)) => return Ok(Target::at(home)),
            (texts, None) => texts?,
        };
        let loaded = configuration.check(&texts, &registry.inert())?;
        let name = configuration
            .with(&texts, plan::agent_name)?
            .or(configuration.name.clone());
        let home = match (self.named(), name) {
            (Some(home), _) => home,
            (None, Some(name)) => {
                configuration.home(&Owner::new(&name, &configuration.files[0], &texts[0]))?
            }
            (None, None) => {
                let why = loaded.or_errors().err().unwrap_or_default();
                return Err(format!("{why}, or name the store's directory in its place").into());
            }
        };
        let plan = loaded.agent.map(|(plan, _)| plan);
        Ok(Target {
            specs: plan.iter().flat_map(|plan| home.logs(plan)).collect(),
            home,
            plan,
        })
    }

    /// The plan that the agent would run, if a configuration is named.
    pub fn plan(&self, registry: &Registry) -> Option<Result<Plan, Failure>> {
        let load = || Ok(self.configuration.load(registry)?.or_errors()?.0);
        (!self.configuration.files.is_empty()).then(load)
    }

    /// A log's directory stands for the store that it is in.
    fn named(&self) -> Option<Home> {
        let home = Home::at(
            self.dir
                .as_deref()
                .or(self.configuration.data_dir.as_deref())?,
        );
        let is_around = |root: &&Path| {
            root.join("manifest").is_file()
                && home.root.parent() == Some(&LogSpec::default_parent(root))
        };
        Some(
            home.root
                .ancestors()
                .nth(2)
                .filter(is_around)
                .map_or(home.clone(), Home::at),
        )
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
    pub fn at(home: Home) -> Target {
        Target {
            home,
            specs: Vec::new(),
            plan: None,
        }
    }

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
