//! Builds the components of one agent and connects them.

use super::registry::{self, Registry, Word};
use super::{ChannelPlan, Plan, SinkPlan, SourcePlan, sink_groups};
use crate::channel::Guarantee;
use crate::channel::SinkName;
use crate::config::{Declaration, Invalid, Property, Settings, nearest};
use crate::interceptor::{Chain, Link};
use crate::java::{Class, Manner};
use crate::selector;

const SOURCES: Property<Vec<String>> = Property::new("sources", "The agent's sources.");
const CHANNELS: Property<Vec<String>> = Property::new("channels", "The agent's channels.");
const SINKS: Property<Vec<String>> = Property::new("sinks", "The agent's sinks.");
const SINK_GROUPS: Property<Vec<String>> = Property::new("sinkgroups", "The agent's sink groups.");
pub const FILTERS: Property<Vec<String>> =
    Property::new("configfilters", "The agent's configuration filters.");
const INTERCEPTORS: Property<Vec<String>> =
    Property::new("interceptors", "The source's interceptors, in order.");
const SELECTOR: Property<Word> = Property::new("selector.type", "The source's selector.");
const CHANNEL: Property<Word> = Property::new("channel", "The channel that the sink drains.");

/// More names in one list than any real agent has.
pub const MAX_LISTED: usize = 1000;

pub fn plan(agent: &str, settings: &Settings, registry: &Registry) -> Result<Plan, Invalid> {
    check_sections(agent, settings);
    super::batch_sizes::check(settings, registry);
    let channels = listed(settings, &CHANNELS);
    let names: Vec<_> = channels.iter().map(|(name, _)| name.clone()).collect();
    let channels = all(channels, |name, own| {
        let (kind, settings) = registry::build(&registry.channels, "channel", own, &[])?;
        Ok(ChannelPlan {
            name,
            kind,
            settings,
        })
    });
    let sources = all(listed(settings, &SOURCES), |name, own| {
        source(name, own, &names, registry)
    });
    let sinks = all(listed(settings, &SINKS), |name, own| {
        sink(name, own, &names, registry)
    });
    let (sinks, mut taken) = (sinks?, Vec::new());
    let groups = all(listed(settings, &SINK_GROUPS), |name, own| {
        sink_groups::plan(name, own, &sinks, &mut taken, registry)
    });
    let plan = Plan {
        agent: agent.to_owned(),
        sources: sources?,
        channels: channels?,
        sinks,
        sink_groups: groups?.into_iter().flatten().collect(),
    };
    #[cfg(feature = "kafka")]
    let plan = super::kafka_channel::expand(plan, settings)?;
    check_flows(&plan, settings)?;
    Ok(plan)
}

/// Builds every component, so that the mistakes of all are found.
fn all<T>(
    listed: Vec<(String, Settings)>,
    mut build: impl FnMut(String, &Settings) -> Result<T, Invalid>,
) -> Result<Vec<T>, Invalid> {
    let built: Vec<_> = listed
        .into_iter()
        .map(|(name, own)| build(name, &own))
        .collect();
    built.into_iter().collect()
}

/// The components that `list` names and that are defined, each with its own keys.
pub fn listed<'a>(
    settings: &Settings<'a>,
    list: &Property<Vec<String>>,
) -> Vec<(String, Settings<'a>)> {
    let key = list.declaration.name;
    let (names, section) = (
        settings.optional(list).unwrap_or_default(),
        settings.under(key),
    );
    if names.len() > MAX_LISTED {
        settings.error(
            key,
            format!("`{key}` lists over {MAX_LISTED} names"),
            "split them among agents",
        );
        return Vec::new();
    }
    for (rest, _) in section.entries() {
        let name = rest.split('.').next().unwrap_or(rest);
        // One with a type is a whole component that was left out on purpose, unless the
        // list itself was forgotten.
        let is_whole = || !names.is_empty() && section.peek(&format!("{name}.type")).is_some();
        if !names.iter().any(|listed| listed == name) && !is_whole() {
            let remedy = match nearest(name, names.iter().map(String::as_str)) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("add it to `{key}`, or remove the line"),
            };
            section.warn(
                rest,
                format!("`{name}` is not among the `{key}`, so this line is ignored"),
                remedy,
            );
        }
    }
    let defined = names.into_iter().filter_map(|name| {
        let own = section.under(&name);
        if own.is_empty() {
            let message = format!("`{name}` is listed but never defined, and is skipped");
            settings.warn(
                key,
                message,
                "define it or remove it; names have no quotes, and are separated by blanks alone",
            );
            return None;
        }
        Some((name, own))
    });
    defined.collect()
}

fn source(
    name: String,
    own: &Settings,
    channels: &[String],
    registry: &Registry,
) -> Result<SourcePlan, Invalid> {
    let selector_type = if own.has(&SELECTOR.declaration) {
        registry::choose(&registry.selectors, "selector", own, &SELECTOR)
    } else {
        Ok(&registry.selectors[0])
    };
    let any_selector = [Declaration::unused("selector.*", "")];
    let common = [
        selector::CHANNELS.declaration,
        SELECTOR.declaration,
        INTERCEPTORS.declaration,
        Declaration::unused("interceptors.*", ""),
    ];
    let common = [
        &common[..],
        selector_type.map_or(&any_selector[..], |selector| selector.properties),
    ]
    .concat();
    let (types, manner) = ((&registry.sources[..], &registry.java), Manner::default());
    let host = |class: Class| class.source(manner.clone());
    let build = || registry::build_or_host(types, ("source", &name), own, &common, host);
    let source = build();
    let interceptors = all(listed(own, &INTERCEPTORS), |name, own| {
        let types = (&registry.interceptors[..], &registry.java);
        let manner = manner.of_type(source.as_ref().map_or("", |(kind, _)| kind));
        let host = |class: Class| class.interceptor(manner);
        let (kind, built) = registry::build_or_host(types, ("interceptor", &name), own, &[], host)?;
        Ok(Link::new(kind, built, own))
    });

    let mut known = own.require(&selector::CHANNELS)?;
    known.retain(|channel| {
        let is_known = channels.contains(channel);
        if !is_known {
            own.warn(
                "channels",
                format!("there is no channel `{channel}`, so it is skipped"),
                choices(channels),
            );
        }
        is_known
    });
    if known.is_empty() {
        return Err(own.error(
            "channels",
            format!("source `{name}` has no channel"),
            choices(channels),
        ));
    }
    let ((kind, source), links) = (source?, interceptors?);
    let mut signature = own.signature();
    signature.extend(links.iter().map(|link| link.interceptor.signature()));
    let has_positions = source.guarantee() == Guarantee::ExactlyOnce;
    Ok(SourcePlan {
        twin: has_positions.then(build).transpose()?.map(|(_, twin)| twin),
        interceptors: Chain {
            source: name.clone(),
            links,
        },
        name,
        kind,
        source,
        signature,
        selector: own.with_value("channels", &known.join(" "), selector_type?.build)?,
        channels: known
            .iter()
            .filter_map(|name| channels.iter().position(|c| c == name))
            .collect(),
    })
}

fn sink(
    name: String,
    own: &Settings,
    channels: &[String],
    registry: &Registry,
) -> Result<SinkPlan, Invalid> {
    let (types, common) = ((&registry.sinks[..], &registry.java), [CHANNEL.declaration]);
    let built = registry::build_or_host(types, ("sink", &name), own, &common, Class::sink);
    let Word(channel) = own.require(&CHANNEL)?;
    let Some(channel) = channels.iter().position(|known| *known == channel) else {
        return Err(own.error(
            "channel",
            format!("there is no channel `{channel}`"),
            choices(channels),
        ));
    };
    let (kind, sink) = built?;
    let who = SinkName {
        name,
        kind: kind.to_owned(),
    };
    Ok(SinkPlan {
        who,
        sink,
        channel,
        signature: own.signature(),
    })
}

fn choices(channels: &[String]) -> String {
    match channels {
        [] => "list and define a channel".into(),
        _ => format!("the agent's channels are: {}", channels.join(" ")),
    }
}

/// Warns of keys that are in none of the agent's sections.
fn check_sections(agent: &str, settings: &Settings) {
    let sections =
        [&SOURCES, &CHANNELS, &SINKS, &SINK_GROUPS, &FILTERS].map(|list| list.declaration.name);
    for (key, entry) in settings.entries() {
        let (first, rest) = key.split_at(key.find('.').unwrap_or(key.len()));
        if sections.contains(&first) || entry.is_variable {
            continue;
        }
        let remedy = match nearest(first, sections.into_iter()) {
            Some(meant) => format!("did you mean `{agent}.{meant}{rest}`?"),
            None => "remove the line".into(),
        };
        let taken = rest.is_empty() && sections.iter().any(|s| s.eq_ignore_ascii_case(first));
        let fate = if taken {
            "Flume would ignore it"
        } else {
            "it is ignored"
        };
        let message = format!("`{first}` is not how a part of an agent is spelt; {fate}");
        settings.warn(key, message, remedy);
    }
}

fn check_flows(plan: &Plan, settings: &Settings) -> Result<(), Invalid> {
    if plan.sources.is_empty() && plan.sinks.is_empty() {
        let message = format!("agent `{}` has no source and no sink", plan.agent);
        return Err(settings.error("channels", message, "list and define at least one"));
    }
    for (index, channel) in plan.channels.iter().enumerate() {
        if plan.sinks.iter().all(|sink| sink.channel != index) {
            let message = format!(
                "no sink drains channel `{}`, so its events stay there",
                channel.name
            );
            settings.warn("channels", message, "give it a sink, or remove it");
        }
    }
    Ok(())
}
