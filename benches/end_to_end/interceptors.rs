//! The main job with interceptors on its source, beside the same job with none.

use std::io;
use std::path::Path;
use std::process::Command;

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

pub fn shippers() -> Vec<Shipper> {
    let with = |name, prepare| Shipper {
        name,
        prepare,
        ..Shipper::ours()
    };
    vec![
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
    ]
}

fn extractor(program: &Path, site: &Site, regex: &str) -> io::Result<Command> {
    Shipper::agent(program, site, &[TWO_GROUPS, regex].concat())
}
