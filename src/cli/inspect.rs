//! `flume-wal inspect`.

use super::target::StoreArguments;
use super::{Verdict, report};
use crate::inspect::Report;
use crate::plan::Registry;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    store: StoreArguments,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments, registry: &Registry) -> Verdict {
    let target = arguments.store.target(registry)?;
    let found = Report::new(&target.home.root, &target.survey()?);
    report(arguments.json, &found)?;
    Ok(found.is_good())
}
