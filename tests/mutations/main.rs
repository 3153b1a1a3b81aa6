//! Shows that the simulation can fail. In a copy of the source it makes one mistake at a time:
//! it removes each sync, swaps each ordered pair of steps, and leaves out each other precaution.
//!
//! `cargo test --test mutations [-- WORD]` runs them all, or those with WORD in their name.

mod table;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use regex::{NoExpand, Regex};

use table::{Mistake, OMISSIONS, SWAPS};

/// The code that runs on the simulated disk, less the disks themselves.
const SIMULATED: [&str; 4] = ["wal/src", "src/agent", "src/channel", "src/sink"];
const DISKS: [&str; 2] = ["wal/src/disk/os.rs", "wal/src/disk/sim"];

/// Stand-ins for the syncs, which a mutant calls instead.
const NO_SYNCS: Mistake = Mistake {
    name: "",
    file: "wal/src/disk/mod.rs",
    edits: &[
        (
            "pub trait Disk: Send + Sync {",
            "pub trait Disk: Send + Sync {
                fn no_sync_dir(&self, _: &Path) -> io::Result<()> { Ok(()) }
                fn no_sync_all(&self, f: &[&dyn File]) -> Vec<io::Result<()>> { f.iter().map(|_| Ok(())).collect() }",
        ),
        (
            "pub trait File: Send + Sync {",
            "pub trait File: Send + Sync { fn no_sync(&self) -> io::Result<()> { Ok(()) }",
        ),
    ],
};

struct Mutant {
    name: String,
    file: PathBuf,
    text: String,
}

fn main() -> ExitCode {
    let source = Path::new(env!("CARGO_MANIFEST_DIR"));
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mutations");
    for file in files(source, Path::new("")) {
        let (from, to) = (source.join(&file), copy.join(&file));
        if fs::read(&from).ok() != fs::read(&to).ok() {
            fs::create_dir_all(to.parent().unwrap()).unwrap();
            fs::write(to, fs::read(from).unwrap()).unwrap();
        }
    }
    let word = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'))
        .unwrap_or_default();
    let mistakes = SWAPS
        .iter()
        .chain(OMISSIONS)
        .map(|mistake| make(source, mistake));
    let mut mutants: Vec<_> = missing_syncs(source).into_iter().chain(mistakes).collect();
    mutants.retain(|mutant| mutant.name.contains(&word));

    let stand_ins = make(source, &NO_SYNCS);
    fs::write(copy.join(&stand_ins.file), &stand_ins.text).unwrap();
    assert!(
        !is_caught(&copy, "2000"),
        "the simulation fails with no mistake made"
    );
    let mut survivors = 0;
    for Mutant { name, file, text } in &mutants {
        let (path, is_disk) = (copy.join(file), *file == stand_ins.file);
        let original = fs::read(&path).unwrap();
        fs::write(
            &path,
            if is_disk {
                edit(text.clone(), &NO_SYNCS)
            } else {
                text.clone()
            },
        )
        .unwrap();
        let caught = is_caught(&copy, "200000");
        fs::write(&path, original).unwrap();
        println!("{} {name}", if caught { "caught  " } else { "SURVIVED" });
        survivors += usize::from(!caught);
    }
    println!(
        "mutations: {} passed, {survivors} failed",
        mutants.len() - survivors
    );
    ExitCode::from(u8::from(survivors > 0 || mutants.is_empty()))
}

/// Whether the simulation finds a broken promise within `points` crash points.
fn is_caught(copy: &Path, points: &str) -> bool {
    let output = Command::new(env!("CARGO"))
        .args([
            "test",
            "--offline",
            "--no-default-features",
            "--test",
            "simulation",
            "--",
        ])
        .args([
            "--exact",
            "every_promise_holds_in_many_stories",
            "a_full_disk_stops_intake_and_nothing_else",
            "the_hdfs_sink_finishes_each_event_once_and_leaves_nothing_behind",
            "headers::the_header_of_a_file_with_no_event_outlasts_a_power_cut",
        ])
        .env("SIM_POINTS", points)
        .env("SIM_SEED", "0")
        .env("CARGO_TARGET_DIR", "target")
        .current_dir(copy)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let caught = said.contains("a promise was broken");
    assert!(
        caught || said.contains("4 passed"),
        "the simulation did not run:\n{said}"
    );
    caught
}

/// One mutant for each call of a sync, so that a new one cannot go untested.
fn missing_syncs(source: &Path) -> Vec<Mutant> {
    let call = Regex::new(r"\.sync(_dir|_all)?\(").unwrap();
    let simulated = SIMULATED
        .iter()
        .flat_map(|dir| files(source, Path::new(dir)));
    let mut mutants = Vec::new();
    for file in simulated.filter(|file| !DISKS.iter().any(|disk| file.starts_with(disk))) {
        let text = fs::read_to_string(source.join(&file)).unwrap();
        mutants.extend(call.find_iter(&text).map(|found| {
            let (before, after) = text.split_at(found.start() + 1);
            Mutant {
                name: format!("no sync at {}:{}", file.display(), before.lines().count()),
                file: file.clone(),
                text: format!("{before}no_{after}"),
            }
        }));
    }
    mutants
}

fn make(source: &Path, mistake: &Mistake) -> Mutant {
    Mutant {
        name: mistake.name.into(),
        file: mistake.file.into(),
        text: edit(
            fs::read_to_string(source.join(mistake.file)).unwrap(),
            mistake,
        ),
    }
}

fn edit(text: String, mistake: &Mistake) -> String {
    mistake.edits.iter().fold(text, |text, (from, to)| {
        let visible = from
            .chars()
            .filter(|c| !c.is_whitespace())
            .map(|c| regex::escape(&c.to_string()));
        let pattern = Regex::new(&visible.collect::<Vec<_>>().join(r"\s*")).unwrap();
        assert_eq!(
            pattern.find_iter(&text).count(),
            1,
            "{} must hold this once: {from}",
            mistake.file
        );
        pattern.replace(&text, NoExpand(to)).into_owned()
    })
}

/// The files under `dir`, relative to `root` and in order, without what is built or hidden.
fn files(root: &Path, dir: &Path) -> Vec<PathBuf> {
    let mut names: Vec<_> = fs::read_dir(root.join(dir))
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    names.retain(|name| {
        !["target", "fuzz", "demo"].contains(&&*name.to_string_lossy())
            && !name.to_string_lossy().starts_with('.')
    });
    names.sort();
    let paths = names.into_iter().map(|name| dir.join(name));
    paths
        .flat_map(|path| {
            if root.join(&path).is_dir() {
                files(root, &path)
            } else {
                vec![path]
            }
        })
        .collect()
}
