//! The main job with interceptors on its source, beside the same job with none.

use std::io;
use std::path::Path;
use std::process::Command;

use harness::RolledFiles;

use crate::shipper::{Shipper, Site};

const HEADERS: &str = "
    interceptors = t h s
    interceptors.t.type = timestamp
    interceptors.h.type = host
    interceptors.s.type = static";

const TWO_GROUPS: &str = "
    interceptors = x
    interceptors.x.type = regex_extractor
    interceptors.x.serializers = a b
    interceptors.x.serializers.a.name = a
    interceptors.x.serializers.b.name = b
    interceptors.x.regex = ";

/// The address and the time.
const AT_THE_START: &str = r"^(\\S+) \\S+ \\S+ \\[([^]]+)]";
/// The method and the status.
const ANYWHERE: &str = r#""(GET|POST) [^"]*" (\\d{3})"#;

const RULES: &str = "
    interceptors = x
    interceptors.x.type = rules
    interceptors.x.header = kind
    interceptors.x.rules = office write
    interceptors.x.rules.office.prefix = 10.1.
    interceptors.x.rules.write.contains = POST
    interceptors.x.default = read";

const TWO_WAYS: &str = "
    channels = c1 c2
    selector.type = multiplexing
    selector.header = kind
    selector.mapping.read = c1
    selector.default = c2";

const JSON: &str = "
    interceptors = x
    interceptors.x.type = json
    interceptors.x.headers.ip = client.ip
    interceptors.x.headers.status = status
    interceptors.x.time.field = ts
    interceptors.x.time.format = millis";

const SCRIPT: &str = "
    interceptors = x
    interceptors.x.type = script
    interceptors.x.script = function intercept(event) \
        event.headers.kind = if string.find(event.body, 'POST', 1, true) then 'write' else 'read' end";

const JAVA: &str = "
    interceptors = x
    interceptors.x.type = demo.Router$Builder";

/// The one with Java takes part if `FLUME_HOME` is set.
pub fn shippers() -> Vec<Shipper> {
    let with = |name, prepare| Shipper {
        name,
        prepare,
        ..Shipper::ours()
    };
    let mut shippers = vec![
        Shipper::ours(),
        with("timestamp, host and static", |program, site| {
            Shipper::agent(program, site, HEADERS)
        }),
        with("two groups at the start", |program, site| {
            extractor(program, site, AT_THE_START)
        }),
        with("two groups anywhere", |program, site| {
            extractor(program, site, ANYWHERE)
        }),
        with("rules", |program, site| {
            Shipper::agent(program, site, RULES)
        }),
        with("rules, into two channels", routing),
        Shipper {
            takes_json: true,
            ..with("three JSON fields", |program, site| {
                Shipper::agent(program, site, JSON)
            })
        },
        with("a script", |program, site| {
            Shipper::agent(program, site, SCRIPT)
        }),
    ];
    shippers.extend(std::env::var_os("FLUME_HOME").map(|_| with("a Java class", java)));
    shippers
}

fn routing(program: &Path, site: &Site) -> io::Result<Command> {
    let command = Shipper::agent(program, site, "")?;
    let second = RolledFiles::new(site.output.join("second")).properties();
    let config = site.flume_config(&[RULES, TWO_WAYS].concat(), "", "");
    site.write_config(
        config
            .channel("c2", "type = file")
            .sink("k2", "c2", &second),
    )?;
    Ok(command)
}

fn java(program: &Path, site: &Site) -> io::Result<Command> {
    let jars = Path::new(&std::env::var_os("FLUME_HOME").unwrap_or_default()).join("lib/*");
    let classes = site.state.with_file_name("classes");
    let source = |name| {
        format!(
            "{}/tests/java/classes/{name}.java",
            env!("CARGO_MANIFEST_DIR")
        )
    };
    let mut javac = Command::new("javac");
    javac
        .args(["-proc:none", "-cp"])
        .arg(jars)
        .arg("-d")
        .arg(&classes);
    if !javac
        .args(["Router", "Stamp"].map(source))
        .status()?
        .success()
    {
        return Err(io::Error::other("the Java class does not compile"));
    }
    let mut command = Shipper::agent(program, site, JAVA)?;
    command.arg("--classpath").arg(classes);
    Ok(command)
}

fn extractor(program: &Path, site: &Site, regex: &str) -> io::Result<Command> {
    Shipper::agent(program, site, &[TWO_GROUPS, regex].concat())
}
