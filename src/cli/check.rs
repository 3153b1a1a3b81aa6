//! `flume-wal check`.

use std::fmt;

use serde::Serialize;

use super::java::JavaArguments;
use super::target::{Configuration, Loaded};
use super::{Verdict, report};
use crate::channel::Guarantee;
use crate::config::{Finding, Severity};
use crate::plan::{Plan, Registry, SinkGroupPlan, SinkPlan, SourcePlan};
use crate::takeover;
use crate::text::printable;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub configuration: Configuration,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub java: JavaArguments,
}

#[derive(Serialize)]
struct Checked {
    ok: bool,
    agent: Option<String>,
    flows: Vec<Flow>,
    findings: Vec<Finding>,
    /// What a start would take over from Flume.
    takeover: Vec<String>,
    /// What it could not.
    takeover_errors: Vec<String>,
}

/// One way through the agent.
#[derive(Serialize)]
struct Flow {
    source: Option<Stop>,
    interceptors: Vec<&'static str>,
    channel: Stop,
    sink: Option<Stop>,
    sink_group: Option<Stop>,
    exactly_once: bool,
    /// Where it falls short of that.
    shortfalls: Vec<String>,
}

#[derive(Serialize)]
struct Stop {
    name: String,
    #[serde(rename = "type")]
    kind: String,
}

pub fn run(arguments: &Arguments, registry: &Registry) -> Verdict {
    let configuration = arguments
        .configuration
        .with_conf_dir(arguments.java.conf.as_deref());
    let registry = &arguments.java.add_to(registry, &configuration);
    let Loaded { agent, findings } = configuration.load(registry)?;
    let plan = agent.map(|(plan, _)| plan);
    let (mut takeover, mut takeover_errors) = (Vec::new(), Vec::new());
    for preview in plan.iter().flat_map(takeover::preview) {
        preview.map_or_else(|why| takeover_errors.push(why), |it| takeover.push(it));
    }
    let checked = Checked {
        ok: plan.is_some()
            && takeover_errors.is_empty()
            && (!arguments.strict || findings.is_empty()),
        flows: plan.as_ref().map(flows).unwrap_or_default(),
        agent: plan.map(|plan| plan.agent),
        findings,
        takeover,
        takeover_errors,
    };
    report(arguments.json, &checked)?;
    Ok(checked.ok)
}

fn flows(plan: &Plan) -> Vec<Flow> {
    let mut flows = Vec::new();
    for channel in 0..plan.channels.len() {
        let sources = or_none(
            plan.sources
                .iter()
                .filter(|source| source.channels.contains(&channel)),
        );
        let sinks = or_none(plan.sinks.iter().filter(|sink| sink.channel == channel));
        for &source in &sources {
            flows.extend(sinks.iter().map(|&sink| flow(plan, source, channel, sink)));
        }
    }
    flows
}

fn or_none<T>(items: impl Iterator<Item = T>) -> Vec<Option<T>> {
    let items: Vec<_> = items.map(Some).collect();
    if items.is_empty() { vec![None] } else { items }
}

fn flow(plan: &Plan, source: Option<&SourcePlan>, channel: usize, sink: Option<&SinkPlan>) -> Flow {
    let stop = |name: &str, kind: &str| Stop {
        name: name.to_owned(),
        kind: kind.to_owned(),
    };
    let is_optional = |source: &SourcePlan| {
        let at = source.channels.iter().position(|&index| index == channel);
        at.is_some_and(|at| source.selector.is_always_optional(at))
    };
    let channel = &plan.channels[channel];
    let of_channel = match (source.is_some_and(is_optional), sink) {
        (_, None) => Guarantee::Weaker("has no sink"),
        (true, _) => {
            Guarantee::Weaker("is optional, and skips events while it is full or its disk fails")
        }
        _ => Guarantee::ExactlyOnce,
    };
    let is_sink = |&member: &usize| sink.is_some_and(|sink| plan.sinks[member].who == sink.who);
    let has_sink = |group: &&SinkGroupPlan| group.members.iter().any(is_sink);
    let ends = [
        source.map(|source| (&source.name, source.source.guarantee())),
        Some((&channel.name, of_channel)),
        sink.map(|sink| (&sink.who.name, sink.sink.guarantee())),
    ];
    let shortfall = |(name, guarantee)| match guarantee {
        Guarantee::ExactlyOnce => None,
        Guarantee::Weaker(how) => Some(format!("{name} {how}")),
    };
    let shortfalls: Vec<_> = ends.into_iter().flatten().filter_map(shortfall).collect();
    Flow {
        source: source.map(|source| stop(&source.name, source.kind)),
        interceptors: source
            .iter()
            .flat_map(|source| &source.interceptors.links)
            .map(|link| link.kind)
            .collect(),
        channel: stop(&channel.name, channel.kind),
        sink: sink.map(|sink| stop(&sink.who.name, &sink.who.kind)),
        sink_group: plan
            .sink_groups
            .iter()
            .find(has_sink)
            .map(|group| stop(&group.name, group.kind)),
        exactly_once: shortfalls.is_empty(),
        shortfalls,
    }
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings
            .iter()
            .try_for_each(|finding| writeln!(f, "{finding}\n"))?;
        if let Some(agent) = &self.agent {
            writeln!(f, "agent {}", printable(agent.as_bytes()))?;
        }
        self.flows
            .iter()
            .try_for_each(|flow| writeln!(f, "  {}", printable(flow.to_string().as_bytes())))?;
        for (label, lines) in [("", &self.takeover), ("error: ", &self.takeover_errors)] {
            (lines.iter()).try_for_each(|it| writeln!(f, "{label}{}", printable(it.as_bytes())))?;
        }
        let errors = self
            .findings
            .iter()
            .filter(|finding| finding.severity == Severity::Error)
            .count();
        writeln!(
            f,
            "errors: {}, warnings: {}",
            errors + self.takeover_errors.len(),
            self.findings.len() - errors
        )
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |stop: &Stop| format!("{} ({})", stop.name, stop.kind);
        let interceptors = self.interceptors.iter().map(|kind| format!("[{kind}]"));
        let group = self
            .sink_group
            .iter()
            .map(|group| format!(", {} group {}", group.kind, group.name));
        let group: String = group.collect();
        let sink = self
            .sink
            .iter()
            .map(|sink| format!("{} ({}{group})", sink.name, sink.kind));
        let later = [show(&self.channel)].into_iter().chain(sink);
        let way: Vec<_> = self
            .source
            .iter()
            .map(show)
            .chain(interceptors)
            .chain(later)
            .collect();
        let promise = if self.exactly_once {
            "exactly once".into()
        } else {
            self.shortfalls.join("; ")
        };
        write!(f, "{}: {promise}", way.join(" -> "))
    }
}
