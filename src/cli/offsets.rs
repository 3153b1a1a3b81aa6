//! `flume-wal offsets`.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use super::target::{Configuration, Target};
use super::{Verdict, complain, report};
use crate::agent::{Home, Seek, store};
use crate::channel::Failure;
use crate::inspect::Survey;
use crate::plan::{Plan, Registry, SourcePlan};
use crate::source::FileOffset;
use crate::text::printable;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    configuration: Configuration,
    /// Only this source
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Read this file again from its start
    #[arg(long, value_name = "PATH", conflicts_with = "set")]
    reset: Option<PathBuf>,
    /// Read this file from the byte that --to gives
    #[arg(long, value_name = "PATH", requires = "to")]
    set: Option<PathBuf>,
    /// The offset for --set, which should be that of a line's start
    #[arg(long, value_name = "BYTES", requires = "set")]
    to: Option<u64>,
    /// Show the position and the lag that --reset or --set would give, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Listing {
    files: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    source: String,
    #[serde(flatten)]
    file: FileOffset,
}

pub fn run(arguments: &Arguments, registry: &Registry) -> Verdict {
    let (plan, owner) = arguments.configuration.load(registry)?.or_errors()?;
    let home = arguments.configuration.home(&owner)?;
    let is_wanted = |source: &&SourcePlan| {
        arguments
            .source
            .as_ref()
            .is_none_or(|only| *only == source.name)
    };
    let sources: Vec<_> = plan.sources.iter().filter(is_wanted).collect();
    if sources.is_empty() {
        return Err("the agent has no such source".into());
    }
    let target = Target {
        specs: home.logs(&plan),
        ..Target::at(home.clone())
    };
    match target.survey() {
        // Only `--set` is of use before the first start.
        Err(why) if arguments.reset.is_some() => return Err(why),
        Err(why) => complain(format_args!(
            "note: {}",
            printable(why.to_string().as_bytes())
        )),
        Ok(_) => {}
    }
    let mut files = list(&plan, &home, &sources)?;
    if let Some(path) = arguments.reset.as_ref().or(arguments.set.as_ref()) {
        let real = path
            .canonicalize()
            .map_err(|error| format!("cannot find {path:?}: {error}"))?;
        let is_it = |row: &Row| {
            row.file
                .path
                .canonicalize()
                .is_ok_and(|other| other == real)
        };
        files.retain(is_it);
        let source = match &files[..] {
            [only] => only.source.clone(),
            [] => {
                return Err(format!(
                    "no source follows {path:?}; run this without the path to list the files"
                )
                .into());
            }
            _ => {
                return Err(
                    format!("several sources follow {path:?}; choose one with --source").into(),
                );
            }
        };
        let seek = Seek {
            source,
            path: real.as_os_str().as_encoded_bytes().to_vec(),
            position: arguments.to.unwrap_or(0),
        };
        if arguments.dry_run {
            let file = &mut files[0].file;
            let size = file.position + file.lag;
            let lag = size
                .checked_sub(seek.position)
                .ok_or_else(|| format!("{path:?} is shorter than that"))?;
            (file.position, file.lag) = (seek.position, lag);
        } else {
            store::seek(&home, &plan, seek)?;
            files = list(&plan, &home, &sources)?;
            files.retain(is_it);
        }
    }
    report(arguments.json, &Listing { files })?;
    Ok(true)
}

fn list(plan: &Plan, home: &Home, sources: &[&SourcePlan]) -> Result<Vec<Row>, Failure> {
    let survey = Survey::take(&home.root, &home.logs(plan))?;
    let mut rows = Vec::new();
    for source in sources {
        let views = survey.logs.iter().flat_map(|log| &log.view);
        let newest = wal::newest_values(views, |owner| owner == source.owner());
        let saved = newest.into_values().next().unwrap_or_default().values;
        let files = source.source.offsets(&saved)?;
        rows.extend(files.into_iter().map(|file| Row {
            source: source.name.clone(),
            file,
        }));
    }
    Ok(rows)
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<10} {:>14} {:>14}  file", "source", "position", "lag")?;
        self.files.iter().try_for_each(|Row { source, file }| {
            let (source, path) = (
                printable(source.as_bytes()),
                printable(file.path.as_os_str().as_encoded_bytes()),
            );
            writeln!(
                f,
                "{source:<10} {:>14} {:>14}  {path}",
                file.position, file.lag
            )
        })
    }
}
