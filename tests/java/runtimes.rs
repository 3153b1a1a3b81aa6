//! The sidecar is compiled by whatever Java there is.

use std::fs;
use std::path::Path;
use std::process::Command;

use harness::{Readback, Scratch, files_under, output_of};

use crate::site::{HOME, ROOT, Site, compile, intercepted, jars};

#[test]
fn the_sidecar_is_java_8_that_passes_the_linter() {
    let sources = files_under(&Path::new(ROOT).join("src/java/sidecar"));
    compile(&Path::new(&*HOME).join("lib/*"), &sources, &Scratch::new());
}

#[test]
fn a_java_without_a_compiler_says_so_and_can_use_eclipses() {
    let mut site = Site::new(&intercepted("Router"), "");
    let jre = site.dir.join("jre");
    let modules = [
        "--add-modules",
        "java.base,java.compiler,java.xml",
        "--output",
    ];
    output_of(
        Command::new("jlink")
            .arg("-J-XX:TieredStopAtLevel=1")
            .args(modules)
            .arg(&jre),
    );
    let variables = [("JAVA_HOME", &*jre), ("XDG_CACHE_HOME", &*site.dir)];
    let [java, cache] = variables.map(|(name, dir)| format!("{name}={}", dir.display()));
    site.set_variables(&[&java, &cache]);
    fs::write(site.input.path(), "a\n").unwrap();
    site.agent.start();
    site.agent.wait_until_told("has no compiler");
    site.agent.terminate();

    let ecj = jars("ecj", &["org.eclipse.jdt:ecj:3.36.0"]).join("*");
    site.agent
        .start_with(&["--classpath", ecj.to_str().unwrap()]);
    site.finish(1);
}
