//! `flume-wal man` and `flume-wal completions`, which are made from the options themselves.

use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Arguments, Verdict, say};

#[derive(clap::Args)]
pub struct Man {
    /// Where to put them, such as ~/.local/share/man/man1
    dir: PathBuf,
}

#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

pub fn man(Man { dir }: &Man) -> Verdict {
    std::fs::create_dir_all(dir)
        .and_then(|()| clap_mangen::generate_to(Arguments::command(), dir))
        .map_err(|error| format!("cannot write to {dir:?}: {error}"))?;
    Ok(true)
}

pub fn completions(Completions { shell }: &Completions) -> Verdict {
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut Arguments::command(), "flume-wal", &mut script);
    say(String::from_utf8(script)?).map(|()| true)
}
