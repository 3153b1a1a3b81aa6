//! The options that pick events.

use wal::Ranges;

use crate::agent::Choice;

#[derive(clap::Args)]
pub struct ChoiceArguments {
    /// Only the events with these numbers, as in 7,20-29; `dump --json` shows them
    #[arg(long, value_name = "NUMBERS", value_parser = numbers)]
    pub events: Option<Ranges>,
    /// Only the oldest so many
    #[arg(long, alias = "count", value_name = "N")]
    pub limit: Option<u64>,
}

impl ChoiceArguments {
    /// With `reason`, only dead letters that have this text in theirs.
    pub fn choice(&self, reason: Option<&String>) -> Choice {
        Choice {
            events: self.events.clone(),
            reason: reason.cloned(),
            limit: self.limit,
        }
    }
}

fn numbers(text: &str) -> Result<Ranges, &'static str> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (first.parse::<u64>().ok()?, last.parse::<u64>().ok()?);
        (first <= last).then(|| first..last.saturating_add(1))
    };
    let ranges: Option<Ranges> = text.split(',').map(range).collect();
    ranges.ok_or("write numbers or ranges from low to high, with commas between, as in 7,20-29")
}
