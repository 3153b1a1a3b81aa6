//! From a configuration file to a checked plan, with every finding on the way. It touches no store.

mod batch_sizes;
mod components;
mod filters;
#[cfg(feature = "kafka")]
mod kafka_channel;
mod reference;
mod registry;
mod sink_groups;
mod substitution;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::channel::{ChannelSettings, Sharing, SinkName};
use crate::config::{self, Entry, Finding, Findings, Invalid, Settings, nearest};
use crate::interceptor::Chain;
use crate::selector::Selector;
use crate::sink::Sink;
use crate::source::{Positions, Source};

pub use reference::reference;
pub use registry::Registry;

/// Real configurations are a few kilobytes.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// An agent that can run.
pub struct Plan {
    /// Its name.
    pub agent: String,
    /// Its sources.
    pub sources: Vec<SourcePlan>,
    /// Its channels.
    pub channels: Vec<ChannelPlan>,
    /// Its sinks.
    pub sinks: Vec<SinkPlan>,
    /// Its sink groups.
    pub sink_groups: Vec<SinkGroupPlan>,
}

/// A source, with what its events pass on their way.
pub struct SourcePlan {
    /// Its name.
    pub name: String,
    /// The short name of its type.
    pub kind: &'static str,
    /// The source.
    pub source: Box<dyn Source>,
    /// A second one, if it has positions. That never runs, so it can be asked for them at any time.
    pub twin: Option<Box<dyn Source>>,
    /// Its interceptors.
    pub interceptors: Chain,
    /// The selector.
    pub selector: Box<dyn Selector>,
    /// Indices into [`Plan::channels`].
    pub channels: Vec<usize>,
    /// See [`Settings::signature`].
    pub signature: String,
}

/// A channel.
pub struct ChannelPlan {
    /// Its name.
    pub name: String,
    /// The short name of its type.
    pub kind: &'static str,
    /// Its limits and directories.
    pub settings: ChannelSettings,
}

/// A sink.
pub struct SinkPlan {
    /// Its name and type.
    pub who: SinkName,
    /// The sink.
    pub sink: Box<dyn Sink>,
    /// An index into [`Plan::channels`].
    pub channel: usize,
    /// See [`Settings::signature`].
    pub signature: String,
}

/// A sink group.
pub struct SinkGroupPlan {
    /// Its name.
    pub name: String,
    /// The short name of its processor.
    pub kind: &'static str,
    /// How its sinks share the work.
    pub sharing: Sharing,
    /// Indices into [`Plan::sinks`].
    pub members: Vec<usize>,
    /// Its own signature and those of its sinks.
    pub signature: String,
}

/// What the command line says about a configuration.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The file's name, for findings.
    pub file: &'a str,
    /// Which agent; may be left out if the file has one.
    pub agent: Option<&'a str>,
    /// The `-D` options.
    pub system: &'a BTreeMap<String, String>,
}

impl Plan {
    /// Checks the configuration in `text`. There is a plan unless a finding is an error.
    pub fn check(
        text: &[u8],
        request: Request,
        registry: &Registry,
    ) -> (Option<Plan>, Vec<Finding>) {
        Plan::check_layered(text, &[], request, registry)
    }

    /// As [`check`](Self::check), with `later` files, each with its name, whose keys win.
    pub fn check_layered(
        text: &[u8],
        later: &[(String, Vec<u8>)],
        request: Request,
        registry: &Registry,
    ) -> (Option<Plan>, Vec<Finding>) {
        let findings = Findings::default();
        let mut entries = entries(text, later, request, &findings);
        let agent = choose_agent(&entries, request, &findings);
        if let Ok(agent) = &agent {
            filters::apply(agent, &mut entries, registry, &findings);
        }
        let all = Settings::new(&entries, &findings).with_system(request.system);
        let plan = agent.and_then(|agent| components::plan(&agent, &all.under(&agent), registry));
        (findings.check().and(plan).ok(), findings.into_sorted())
    }

    /// The group of the sink with this index.
    pub fn sink_group_of(&self, sink: usize) -> Option<&SinkGroupPlan> {
        self.sink_groups
            .iter()
            .find(|group| group.members.contains(&sink))
    }

    /// The channels that must commit together because they share sources, as indices.
    pub fn groups(&self) -> Vec<Vec<usize>> {
        let mut groups: Vec<Vec<usize>> =
            (0..self.channels.len()).map(|index| vec![index]).collect();
        for source in &self.sources {
            let is_fed =
                |group: &mut Vec<usize>| group.iter().any(|index| source.channels.contains(index));
            let merged = groups.extract_if(.., is_fed).flatten().collect();
            groups.push(merged);
        }
        groups
    }
}

impl SourcePlan {
    /// The owner of its values in the logs.
    pub fn owner(&self) -> String {
        format!("{}{}", self.owner_prefix(), self.name)
    }

    /// What the owners of all sources of its type start with.
    pub fn owner_prefix(&self) -> String {
        format!("source {} ", self.kind)
    }

    /// The round that makes these changes to its values, in all logs that hold them.
    pub fn round(&self, values: Positions) -> wal::Round {
        let owner = self.owner();
        let entry = wal::Entry::of(vec![wal::Change::Update(wal::Update { owner, values })]);
        let keepers = self.keepers().into_iter();
        keepers
            .map(|at| (self.channels[at], entry.clone()))
            .collect()
    }

    /// Those of its channels that hold its position, as indices into its `channels`.
    pub fn keepers(&self) -> Vec<usize> {
        let all = || 0..self.channels.len();
        let required: Vec<_> = all()
            .filter(|&at| !self.selector.is_always_optional(at))
            .collect();
        if required.is_empty() {
            all().collect()
        } else {
            required
        }
    }
}

/// The name of the agent that `request` means, whatever is wrong with its components.
pub fn agent_name(text: &[u8], later: &[(String, Vec<u8>)], request: Request) -> Option<String> {
    let findings = Findings::default();
    choose_agent(
        &entries(text, later, request, &findings),
        request,
        &findings,
    )
    .ok()
}

fn entries(
    text: &[u8],
    later: &[(String, Vec<u8>)],
    request: Request,
    findings: &Findings,
) -> Vec<Entry> {
    let mut entries = config::parse(request.file, text, findings);
    for (file, text) in later {
        entries.extend(config::parse(file, text, findings));
    }
    substitution::substitute(&mut entries, request.system, findings);
    entries
}

/// Reads a configuration file.
pub fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    use std::io::Read;
    let mut text = Vec::new();
    std::fs::File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut text)?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(std::io::Error::other(
            "it is over 4 MiB, so it is hardly a configuration",
        ));
    }
    Ok(text)
}

/// An agent is a name that lists sources, channels or sinks. Keys of any other name are strays.
fn choose_agent(
    entries: &[Entry],
    request: Request,
    findings: &Findings,
) -> Result<String, Invalid> {
    let is_list = |key: &str| {
        ["sources", "channels", "sinks"]
            .iter()
            .any(|list| key.eq_ignore_ascii_case(list))
    };
    let parts = entries.iter().filter_map(|entry| entry.key.split_once('.'));
    let agents: BTreeSet<_> = parts
        .filter(|(_, key)| is_list(key))
        .map(|(agent, _)| agent)
        .collect();
    let listed = agents
        .iter()
        .take(20)
        .copied()
        .collect::<Vec<_>>()
        .join(", ");
    let file = request.file;
    let agent = match (request.agent, agents.first()) {
        (_, None) => {
            // A file that cannot be read may well define one.
            findings.check()?;
            let remedy = "list an agent's components, as in `a1.sources = r1`, `a1.channels = c1` and `a1.sinks = k1`";
            return Err(findings.error(None, format!("{file} defines no agent"), remedy));
        }
        (Some(agent), _) if agents.contains(agent) => agent,
        (Some(agent), _) => {
            let message = format!("{file} has no agent `{agent}`");
            return Err(findings.error(None, message, format!("give `-n` one of: {listed}")));
        }
        (None, Some(only)) if agents.len() == 1 => only,
        (None, Some(_)) => {
            let message = format!("{file} defines several agents");
            return Err(findings.error(None, message, format!("give `-n` one of: {listed}")));
        }
    };
    for entry in entries.iter().filter(|entry| !entry.is_variable) {
        let (first, rest) = entry.key.split_once('.').unwrap_or((&entry.key, ""));
        if rest.is_empty() || !agents.contains(first) {
            let remedy = match nearest(first, [agent].into_iter()).filter(|_| !rest.is_empty()) {
                Some(_) => format!("did you mean `{agent}.{rest}`?"),
                None => "remove the line, or start it with `#`".into(),
            };
            findings.warn(
                Some(&entry.origin),
                "this line belongs to no agent, and is ignored",
                remedy,
            );
        }
    }
    Ok(agent.to_owned())
}
