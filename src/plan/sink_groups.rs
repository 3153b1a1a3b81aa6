//! Puts sinks into their groups.

use super::registry::{self, Registry, Word};
use super::{SinkGroupPlan, SinkPlan};
use crate::config::{Invalid, Property, Settings};
use crate::sink::processors::SINKS;

const PROCESSOR: Property<Word> =
    Property::new("processor.type", "It is `failover` or `load_balance`.");

/// The group that `own` describes, unless it has no member. `taken` are the sinks of earlier groups.
pub fn plan(
    name: String,
    own: &Settings,
    sinks: &[SinkPlan],
    taken: &mut Vec<usize>,
    registry: &Registry,
) -> Result<Option<SinkGroupPlan>, Invalid> {
    let processor = registry::choose(&registry.processors, "sink processor", own, &PROCESSOR);
    let mut members = Vec::new();
    for member in own.require(&SINKS)? {
        let (why, remedy) = match sinks.iter().position(|sink| sink.who.name == member) {
            None => (
                "is not among the agent's sinks",
                "list and define it, or remove it here",
            ),
            Some(index) if taken.contains(&index) => {
                ("is in another group already", "remove it from one of them")
            }
            Some(index) => {
                members.push(index);
                continue;
            }
        };
        own.warn(
            "sinks",
            format!("`{member}` {why}, and is left out of this group"),
            remedy,
        );
    }
    taken.extend(&members);
    let processor = processor?;
    own.check_keys(
        &[
            &[SINKS.declaration, PROCESSOR.declaration],
            processor.properties,
        ]
        .concat(),
    );
    let Some(&first) = members.first() else {
        return Ok(None);
    };
    if members
        .iter()
        .any(|&index| sinks[index].channel != sinks[first].channel)
    {
        let message = format!(
            "the sinks of group `{name}` drain different channels, so none takes over another's events, \
             and a standby's channel only fills"
        );
        own.warn("sinks", message, "give them the same `channel`");
    }
    let names: Vec<_> = members
        .iter()
        .map(|&index| sinks[index].who.name.as_str())
        .collect();
    let signatures = members.iter().map(|&index| sinks[index].signature.as_str());
    Ok(Some(SinkGroupPlan {
        sharing: own.with_value("sinks", &names.join(" "), processor.build)?,
        signature: signatures.fold(own.signature(), |all, own| all + own),
        name,
        kind: processor.name,
        members,
    }))
}
