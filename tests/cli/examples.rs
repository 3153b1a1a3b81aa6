use std::fs;
use std::path::Path;

use harness::Scratch;

use crate::{delivered, run};

fn with_conf() -> Scratch {
    let dir = Scratch::new();
    std::os::unix::fs::symlink(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("conf"),
        dir.join("conf"),
    )
    .unwrap();
    dir
}

#[test]
fn the_first_command_of_the_readme_ships_the_sample_once() {
    let readme = include_str!("../../README.md");
    let command = readme
        .lines()
        .find_map(|line| line.strip_prefix("cargo run --release -- "))
        .unwrap();
    for command in [command, &command.replace("tail-to-file", "failover")] {
        let dir = with_conf();
        for _ in 0..2 {
            assert_eq!(run(&dir, command).code, 0);
            assert_eq!(
                delivered(&dir.join("demo/out")),
                include_str!("../../conf/sample/access.log")
            );
        }
    }
}

#[test]
fn the_load_balancing_example_ships_each_line_to_one_of_its_sinks() {
    let dir = with_conf();
    let command = "agent -f conf/load-balance.conf --data-dir demo/store --drain";
    assert_eq!(run(&dir, command).code, 0);
    let sides = ["demo/left", "demo/right"].map(|side| dir.join(side));
    let both = String::from_iter(
        sides
            .iter()
            .filter(|side| side.exists())
            .map(|side| delivered(side)),
    );
    let mut lines = [&both, include_str!("../../conf/sample/access.log")]
        .map(|text| Vec::from_iter(text.lines()));
    lines.iter_mut().for_each(|lines| lines.sort_unstable());
    assert_eq!(lines[0], lines[1]);
}

#[test]
fn no_example_has_a_warning() {
    let dir = with_conf();
    let names = fs::read_dir(dir.join("conf"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let examples: Vec<_> = names
        .map(|name| name.into_string().unwrap())
        .filter(|name| name.ends_with(".conf"))
        .collect();
    assert!(examples.len() > 1);
    for example in examples {
        let said = run(&dir, &format!("check --strict -f conf/{example}"));
        assert_eq!(said.code, 0, "{}", said.out);
    }
}
