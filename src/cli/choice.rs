//! The options that pick events.

use clap::builder::NonEmptyStringValueParser;
use wal::Ranges;

use crate::agent::Choice;

#[derive(clap::Args)]
pub struct ChoiceArguments {
    /// Only the events with these numbers, as in 7,20-29; `dump --json` shows them
    #[arg(long, value_name = "NUMBERS", value_parser = numbers)]
    events: Option<Ranges>,
    /// Only the oldest so many
    #[arg(long, alias = "count", value_name = "N")]
    limit: Option<u64>,
}

#[derive(clap::Args)]
pub struct LetterArguments {
    #[command(flatten)]
    choice: ChoiceArguments,
    /// Only the dead letters whose reason holds this text
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    reason: Option<String>,
}

impl ChoiceArguments {
    pub fn choice(&self) -> Choice {
        Choice {
            events: self.events.clone(),
            reason: None,
            limit: self.limit,
        }
    }
}

impl LetterArguments {
    pub fn choice(&self) -> Choice {
        Choice {
            reason: self.reason.clone(),
            ..self.choice.choice()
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
