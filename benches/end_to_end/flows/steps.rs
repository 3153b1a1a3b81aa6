//! The flows with interceptors and selectors, and the filters that do the same in Fluent Bit.

use super::flow::{Flow, Lanes, MAIN, Proof, Rival};
use crate::input::Shape;

/// Flume's properties for one interceptor, from its type and its own keys.
macro_rules! interceptor {
    ($kind:literal $(, $property:literal)*) => {
        concat!("interceptors = i\ninterceptors.i.type = ", $kind $(, "\ninterceptors.i.", $property)*)
    };
}

pub const TIMESTAMP: &str = interceptor!("timestamp");
pub const UUID: &str = interceptor!("org.apache.flume.sink.solr.morphline.UUIDInterceptor$Builder");
pub const RIVAL_UUID: Rival = Rival::FluentBit("[FILTER]\nname record_modifier\nuuid_key id");

/// Gives 5,000 keys, each to a line in every 10,000. The other lines have none.
pub const KEYED: &str = interceptor!(
    "regex_extractor",
    "regex = ([0-4][0-9]{3})$",
    "serializers = s",
    "serializers.s.name = key"
);

const HEADERS: &str = "interceptors = t h s
    interceptors.t.type = timestamp
    interceptors.h.type = host
    interceptors.s.type = static";

const REMOVE: &str = concat!(
    interceptor!("remove_header", "matching = byte.*"),
    "\nbyteOffsetHeader = true"
);

const TWO_GROUPS: &str = interceptor!(
    "regex_extractor",
    r#"regex = "(GET|POST) [^"]*" (\\d{3})"#,
    "serializers = a b",
    "serializers.a.name = method",
    "serializers.b.name = status"
);

const CHINESE_GROUP: &str = interceptor!(
    "regex_extractor",
    "regex = 订单(.{2}).*(成功|失败)",
    "serializers = a b",
    "serializers.a.name = what",
    "serializers.b.name = outcome"
);

const RULES: &str = interceptor!(
    "rules",
    "header = kind",
    "rules = office write",
    "rules.office.prefix = 10.1.",
    "rules.write.contains = POST",
    "default = read"
);

const JSON: &str = interceptor!(
    "json",
    "headers.ip = client.ip",
    "headers.status = status",
    "time.field = ts",
    "time.format = millis"
);

const SCRIPT: &str = interceptor!(
    "script",
    "script = function intercept(event) event.headers.kind = \
     if string.find(event.body, 'POST', 1, true) then 'write' else 'read' end"
);

const RIVAL_SCRIPT: &str = "[FILTER]\nname lua\ncall f\ncode function f(tag, time, record) record.kind = \
    string.find(record.log, 'POST', 1, true) and 'write' or 'read' return 2, time, record end";

const ADDRESSES: &str = interceptor!(
    "search_replace",
    r"searchPattern = (\\d+)\\.(\\d+)\\.(\\d+)\\.(\\d+)",
    "replaceString = $1-$2-$3-$4"
);

const RIVAL_ADDRESSES: &str = "[FILTER]\nname lua\ncall f\ncode function f(tag, time, record) record.log = \
    string.gsub(record.log, '(%d+)%.(%d+)%.(%d+)%.(%d+)', '%1-%2-%3-%4') return 2, time, record end";

const MULTIPLEXING: &str = concat!(
    interceptor!(
        "regex_extractor",
        "regex = (GET|POST)",
        "serializers = a",
        "serializers.a.name = method"
    ),
    "\nselector.type = multiplexing\nselector.header = method\nselector.mapping.GET = c0\nselector.default = c1"
);

/// The parsers that the filters name.
pub const RIVAL_PARSERS: &str = r#"[PARSER]
    name groups
    format regex
    regex "(?<method>GET|POST) [^"]*" (?<status>\d{3})
    [PARSER]
    name chinese
    format regex
    regex 订单(?<what>.{2}).*(?<outcome>成功|失败)
    [PARSER]
    name object
    format json"#;

macro_rules! parser {
    ($name:literal) => {
        concat!(
            "[FILTER]\nname parser\nkey_name log\npreserve_key on\nparser ",
            $name
        )
    };
}

#[rustfmt::skip]
pub fn all() -> Vec<Flow> {
    let with = |name, steps, filters| Flow { name, steps, rival: Rival::FluentBit(filters), ..MAIN };
    let own = |flow| Flow { suits_flume: false, ..flow };
    let split = |name, steps| Flow { name, steps, lanes: Lanes::Split, rival: Rival::None, ..MAIN };
    vec![
        with("interceptor/timestamp, host, static", HEADERS, "[FILTER]\nname record_modifier\nrecord host h\nrecord key value"),
        Flow { rival: RIVAL_UUID, ..with("interceptor/uuid", UUID, "") },
        with("interceptor/remove_header", REMOVE, "[FILTER]\nname record_modifier\nremove_key byteoffset"),
        Flow { proof: Proof::Without(|line| line.contains("\" 404 ") || line.contains("\" 500 ")),
            ..with("interceptor/regex_filter", interceptor!("regex_filter", r#"regex = " [45]\\d\\d\\s"#, "excludeEvents = true"),
                "[FILTER]\nname grep\nexclude log \" [45]\\d\\d\\s") },
        with("interceptor/regex_extractor", TWO_GROUPS, parser!("groups")),
        Flow { shape: Shape::Chinese, ..with("interceptor/regex_extractor, Chinese", CHINESE_GROUP, parser!("chinese")) },
        Flow { shape: Shape::Long, ..with("interceptor/regex_extractor, 64 KB lines", TWO_GROUPS, parser!("groups")) },
        Flow { slowness: 2, proof: Proof::Rewritten(|line| line.starts_with("10-").then(|| line.replacen('-', ".", 3))),
            ..with("interceptor/search_replace", ADDRESSES, RIVAL_ADDRESSES) },
        own(with("interceptor/rules", RULES, "[FILTER]\nname modify\ncondition key_value_matches log POST\nset kind write")),
        own(Flow { shape: Shape::Json, ..with("interceptor/json", JSON, parser!("object")) }),
        own(Flow { proof: Proof::Rewritten(|line| Some(serde_json::from_str::<serde_json::Value>(line).ok()?["line"].as_str()?.into())),
            ..with("interceptor/template", interceptor!("template", r#"template = {"day":"%Y-%m-%d","line":%[body:json]}"#), "") }),
        own(Flow { slowness: 2, ..with("interceptor/script", SCRIPT, RIVAL_SCRIPT) }),
        Flow { rival: Rival::None, ..with("interceptor/a Java class", interceptor!("demo.Router$Builder"), "") },
        Flow { rival: Rival::FluentBit("[FILTER]\nname rewrite_tag\nmatch c0\nrule $log POST c1 false"), ..split("selector/multiplexing", MULTIPLEXING) },
        // Flume 1.11 has this selector, but drops a source that names it.
        own(split("selector/load_balancing", "selector.type = load_balancing")),
    ]
}
