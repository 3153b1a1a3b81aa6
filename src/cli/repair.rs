//! `flume-wal verify` and `flume-wal repair`, which is `verify` that puts what it finds in the books.

use std::fmt;

use serde::Serialize;

use super::target::{StoreArguments, Target};
use super::{Verdict, report};
use crate::agent::control::Repair;
use crate::agent::store;
use crate::channel::Failure;
use crate::inspect::{self, Survey, Verified, remedy};
use crate::plan::Registry;
use crate::text::printable;

#[derive(clap::Args)]
pub struct VerifyArguments {
    #[command(flatten)]
    store: StoreArguments,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct RepairArguments {
    #[command(flatten)]
    verify: VerifyArguments,
    /// Declare that this channel's absent log is gone for good, with any events and positions in it
    #[arg(long, value_name = "CHANNEL")]
    forget: Vec<String>,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Outcome {
    ok: bool,
    channels: Vec<ChannelOutcome>,
    /// What was done, or what to do.
    summary: String,
}

#[derive(Serialize)]
struct ChannelOutcome {
    name: String,
    checked_bytes: u64,
    lost_events: u64,
    damage: Vec<String>,
}

pub fn verify(arguments: &VerifyArguments, registry: &Registry) -> Verdict {
    let target = arguments.store.target(registry)?;
    let survey = target.survey()?;
    let channels = outcomes(
        &target,
        &survey,
        &inspect::verify(&target.home.root, &target.specs, &survey)?,
    );
    let ok = channels.iter().all(|channel| channel.damage.is_empty());
    let summary = match ok {
        true => "every checksum matches".into(),
        false => format!(
            "Everything else can be delivered. {}",
            remedy::damaged(&target.home.root)
        ),
    };
    Outcome {
        ok,
        channels,
        summary,
    }
    .tell(arguments.json)
}

pub fn repair(arguments: &RepairArguments, registry: &Registry) -> Verdict {
    let target = arguments.verify.store.target(registry)?;
    let (is, is_dry) = (
        if arguments.dry_run { "would be" } else { "is" },
        arguments.dry_run,
    );
    let mut survey = target.survey()?;
    let mut done = Vec::new();
    for name in &arguments.forget {
        forget(&target, &mut survey, name, is_dry)?;
        done.push(format!("the absent log of channel {name:?} {is} forgotten, and with it any positions that only it had, so its sources may read their files again"));
    }
    let verified = inspect::verify(&target.home.root, &target.specs, &survey)?;
    let channels = outcomes(&target, &survey, &verified);
    let ok = survey
        .logs
        .iter()
        .all(|log| log.retired || log.view.is_some());

    let damaged = verified
        .into_iter()
        .filter(|log| log.reported.len() + log.found.len() > 0);
    let requests = Vec::from_iter(damaged.map(|log| Repair {
        log: log.log,
        damage: log.found,
    }));
    if !ok {
        done.push("nothing can be repaired while a log is absent".into());
    } else if !requests.is_empty() {
        done.push(format!("the damage {is} written off; its segments are kept as *.damaged once their other events are delivered"));
    }
    // Also with no damage: opening the store records where each log ends, and so gets the
    // agent past unreadable blocks that hold no commit.
    if ok && !is_dry {
        store::repair(&target.home, &survey, requests)?;
    }
    let summary = if done.is_empty() {
        "there was no damage to write off".into()
    } else {
        done.join("; ")
    };
    Outcome {
        ok,
        channels,
        summary,
    }
    .tell(arguments.verify.json)
}

fn forget(target: &Target, survey: &mut Survey, name: &str, is_dry: bool) -> Result<(), Failure> {
    let absent = survey
        .logs
        .extract_if(.., |log| log.name == name && log.view.is_none())
        .count();
    let forgotten = if is_dry {
        absent
    } else {
        store::forget(&target.home, name)?
    };
    match forgotten {
        0 => Err(format!("no log of channel {name:?} is absent, so nothing was forgotten").into()),
        _ => Ok(()),
    }
}

fn outcomes(target: &Target, survey: &Survey, verified: &[Verified]) -> Vec<ChannelOutcome> {
    let present = verified.iter().map(|log| {
        let damage = || log.reported.iter().chain(&log.found);
        ChannelOutcome {
            name: log.name.clone(),
            checked_bytes: log.bytes,
            lost_events: damage().map(|damage| damage.lost.count()).sum(),
            damage: damage().map(ToString::to_string).collect(),
        }
    });
    let absent = survey
        .logs
        .iter()
        .filter(|log| log.view.is_none() && !log.retired);
    let absent = absent.map(|log| ChannelOutcome {
        name: log.name.clone(),
        checked_bytes: 0,
        lost_events: 0,
        damage: vec![format!(
            "its log is absent from {:?}. {}",
            log.dir,
            remedy::absent(&target.home.root, &log.name)
        )],
    });
    present.chain(absent).collect()
}

impl Outcome {
    fn tell(self, json: bool) -> Verdict {
        report(json, &self).map(|()| self.ok)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |text: &str| printable(text.as_bytes());
        for channel in &self.channels {
            let verdict = if channel.damage.is_empty() {
                "intact"
            } else {
                "damaged"
            };
            let size = indicatif::HumanBytes(channel.checked_bytes);
            writeln!(
                f,
                "channel {} is {verdict} ({size} checked)",
                show(&channel.name)
            )?;
            channel
                .damage
                .iter()
                .try_for_each(|damage| writeln!(f, "  {}", show(damage)))?;
        }
        writeln!(f, "{}", show(&self.summary))
    }
}
