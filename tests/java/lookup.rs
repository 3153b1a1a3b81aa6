//! Where classes are found, what is said of one that is not, and which commands start a JVM.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::site::{BINARY, HOME, SCRATCH, Site, intercepted};

/// The exit status and the text of `command`, in an environment with only these variables.
fn run(site: &Site, command: &[&str], variables: &[(&str, &str)]) -> (i32, String) {
    let mut process = Command::new(BINARY);
    process
        .args(command)
        .arg("-f")
        .arg(site.agent.config_file());
    process
        .arg("--data-dir")
        .arg(site.agent.data_dir())
        .env_clear();
    process
        .env("PATH", std::env::var("PATH").unwrap())
        .envs(variables.iter().copied());
    let output = process
        .stdin(fs::File::open(site.input.path()).unwrap())
        .output()
        .unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), said)
}

#[test]
fn a_class_is_found_in_each_of_the_usual_places_and_check_states_its_guarantee() {
    let site = Site::new("type = demo.Chorus", "type = demo.FileSink");
    let within = |path| format!("{}/{path}", *HOME);
    let (lib, plugins) = (within("lib/*"), within("plugins.d"));
    let [jar, classes] =
        ["plugins.d/demo/lib/demo.jar", "classes"].map(|it| format!("{lib}:{}", within(it)));
    for (options, variables) in [
        (&["check"][..], &[("FLUME_HOME", HOME.as_str())][..]),
        (&["check", "--classpath", &jar], &[]),
        (&["check"], &[("FLUME_CLASSPATH", &classes)]),
        (&["check", "-C", &lib, "--plugins-path", &plugins], &[]),
    ] {
        let (code, said) = run(&site, options, variables);
        assert_eq!(
            (code, said.matches("so at least once").count()),
            (0, 2),
            "{said}"
        );
    }
}

#[test]
fn a_class_that_cannot_run_gets_the_places_and_the_nearest_name() {
    let (site, home) = (Site::new("", ""), ("FLUME_HOME", HOME.as_str()));
    let searched = format!("none of: {0}/lib/*, {0}/plugins.d/demo/lib/*", *HOME);
    let [classes, jars] = ["classes", "plugins.d/demo/lib"].map(|it| format!("{}/{it}", *HOME));
    let no_jar = site.agent.config_file().display().to_string();
    let good = "demo.Router$Builder";
    for (class, variables, expected) in [
        (
            "demo.Router$Buiilder",
            &[home][..],
            "did you mean `demo.Router$Builder`?",
        ),
        ("demo.Router$Buiilder", &[home], &searched),
        (
            "demo.Router.Builder",
            &[home],
            "did you mean `demo.Router$Builder`?",
        ),
        (
            "demo.Ruoter$Builder",
            &[home],
            "did you mean `demo.Router$Builder`?",
        ),
        (
            "com.Router$Builder",
            &[("FLUME_CLASSPATH", &classes)],
            "did you mean `demo.Router$Builder`?",
        ),
        ("demo.Router", &[home], "names its builder"),
        (good, &[], "FLUME_HOME is not set"),
        (good, &[("FLUME_CLASSPATH", &jars)], "add `/*`"),
        (
            good,
            &[("FLUME_CLASSPATH", &no_jar)],
            "cannot be read as a jar",
        ),
        (good, &[("FLUME_CLASSPATH", &classes)], "needs Flume's"),
        (good, &[home, ("PATH", "/nowhere")], "needs Java"),
    ] {
        site.configure(
            &format!("interceptors = i; interceptors.i.type = {class}"),
            "",
        );
        let (code, said) = run(&site, &["check"], variables);
        assert!(code == 1 && said.contains(expected), "{expected}\n{said}");
    }
}

#[test]
fn try_runs_a_class_and_the_commands_that_only_look_start_no_jvm() {
    let mut site = Site::new(
        &intercepted("Router"),
        "type = demo.FileSink; path = DIR/out",
    );
    fs::write(site.input.path(), "hi\n").unwrap();
    let home = ("FLUME_HOME", HOME.as_str());
    let (code, said) = run(&site, &["try"], &[home, ("XDG_CACHE_HOME", SCRATCH)]);
    assert!(code == 0 && said.contains("header type = hi"), "{said}");
    site.agent.drain();

    let (java, trace) = (site.dir.join("bin/java"), site.dir.join("trace"));
    fs::create_dir(site.dir.join("bin")).unwrap();
    fs::write(&java, format!("#!/bin/sh\n: >{}", trace.display())).unwrap();
    fs::set_permissions(&java, fs::Permissions::from_mode(0o755)).unwrap();
    let dir = site.dir.to_str().unwrap();
    let variables = [("JAVA_HOME", dir), ("XDG_CACHE_HOME", dir), home];
    assert_eq!(run(&site, &["check"], &variables).0, 0);
    for command in ["inspect", "dump", "verify", "offsets"] {
        let (code, said) = run(&site, &[command], &variables[..2]);
        assert_eq!(code, 0, "{said}");
    }
    assert!(!trace.exists());
    assert_eq!(run(&site, &["try"], &variables).0, 1);
    assert!(trace.exists());
}
