//! `flume-wal reload`.

use serde_json::json;

use super::target::StoreArguments;
use super::{Verdict, say};
use crate::agent::control::{self, Request};
use crate::plan::Registry;
use crate::text::printable;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    store: StoreArguments,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments, registry: &Registry) -> Verdict {
    let outcome: Result<(), _> =
        control::ask(&arguments.store.target(registry)?.home, &Request::Reload);
    let ok = outcome.is_ok();
    let summary = outcome.map_or_else(
        |why| why.to_string(),
        |()| "the configuration is reloaded".into(),
    );
    match arguments.json {
        true => say(json!({ "ok": ok, "summary": summary }))?,
        false => say(printable(summary.as_bytes()))?,
    }
    Ok(ok)
}
