//! An edit of the configuration moves files from one source to another.

use harness::Config;

use crate::site::Site;

/// Runs these sources, by name, to their end. In each, `IN/` stands for the input directory.
fn drain(site: &mut Site, sources: &[(&str, &str)]) {
    let input = format!("{}/", site.input.display());
    let mut config =
        Config::new()
            .channel("c1", "type = file")
            .sink("k1", "c1", &site.output.properties());
    for (name, source) in sources {
        config = config.source(name, "c1", &source.replace("IN/", &input));
    }
    site.agent.configure(&config);
    site.agent.drain();
}

fn taildir(pattern: &str) -> String {
    format!("type = TAILDIR\nfilegroups = f\nfilegroups.f = IN/{pattern}")
}

#[test]
fn a_log_keeps_its_position_from_source_to_source_and_back() {
    let mut site = Site::new("type = seq");
    let [a, b, both] = ["a", "b", "[ab]"].map(taildir);
    let steps: [&[(&str, &str)]; 7] = [
        &[("r1", &both)],
        &[("r1", &b), ("r2", &a)],
        &[("r1", &a), ("r2", &b)],
        &[("r1", &b), ("r2", &a)],
        &[("renamed", &both)],
        &[("r1", &b), ("r3", "type = exec\ncommand = tail -F IN/a")],
        &[("r1", &both)],
    ];
    for (step, sources) in (0..).zip(steps) {
        site.log("a", step * 60..step * 60 + 20);
        if step > 0 {
            site.rename("a", &format!("a.{step}"));
        }
        site.log("a", step * 60 + 20..step * 60 + 40);
        site.log("b", step * 60 + 40..step * 60 + 60);
        drain(&mut site, sources);
        site.assert_each_once(step * 60 + 60);
    }
}

#[test]
fn a_source_skips_nothing_that_another_has_read_beside_it() {
    let mut site = Site::new("type = seq");
    let (a, b) = (taildir("a"), taildir("b"));
    site.append("a", "1\n");
    drain(&mut site, &[("r1", &a)]);
    drain(&mut site, &[("r1", &a), ("r2", &a)]);
    site.append("a", "2\n");
    drain(&mut site, &[("r1", &a), ("r2", &b)]);
    drain(&mut site, &[("r1", &b), ("r2", &a)]);
    assert_eq!(site.lines(), ["1", "1", "2", "2"]);
}

#[test]
fn a_half_read_spooled_file_goes_on_under_another_source() {
    let mut site = Site::new("type = seq");
    let [x, y] = ["x", "y"].map(|dir| format!("type = spooldir\nspoolDir = IN/{dir}"));
    site.append("x/a", b"1\n\xff2\n");
    site.append("y/.keep", "");
    drain(&mut site, &[("r1", &x)]);
    drain(
        &mut site,
        &[("r1", &y), ("r2", &(x + "\ndecodeErrorPolicy = IGNORE"))],
    );
    assert_eq!(site.lines(), ["1", "2"]);
}
