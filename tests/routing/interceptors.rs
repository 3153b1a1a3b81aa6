//! What each interceptor does to an event, and what becomes of one that it cannot handle.

use harness::{Readback, RolledFiles, Scratch};
use serde_json::{Value, json};

use crate::configuration::assert_findings;
use crate::{BINARY, agent, chain, counting, try_lines};

const MILLIS: &str = "org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer";

pub fn tried(interceptors: &[&str], options: &[&str], input: &[u8]) -> Vec<Value> {
    let config = counting(&chain(interceptors), "type = null");
    let output = try_lines(&config, &[options, &["--json"]].concat(), input);
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    crate::json(&output.stdout)
}

pub fn field(events: &[Value], name: &str) -> Value {
    events.iter().map(|event| event[name].clone()).collect()
}

/// Takes the last two digits of a number for a minute, so that four in ten cannot be read.
fn minutes() -> String {
    chain(&[&format!(
        "type = regex_extractor; regex = (..?)$; serializers = t; serializers.t.name = at
         ; serializers.t.type = {MILLIS}; serializers.t.pattern = mm"
    )])
}

#[test]
fn timestamp_and_host_overwrite_while_static_and_uuid_preserve() {
    let chain = [
        "type = timestamp",
        "type = host",
        "type = static",
        "type = org.apache.flume.sink.solr.morphline.UUIDInterceptor$Builder",
    ];
    let given = ["timestamp", "host", "key", "id"].map(|name| format!("--header={name}=old"));
    let headers = &tried(&chain, &given.each_ref().map(String::as_str), b"a")[0]["headers"];
    assert!(
        headers["timestamp"]
            .as_str()
            .unwrap()
            .parse::<u64>()
            .unwrap()
            > 1 << 40
    );
    assert!(!["old", ""].contains(&headers["host"].as_str().unwrap()));
    assert_eq!([&headers["key"], &headers["id"]], ["old", "old"]);
}

#[test]
fn each_event_gets_a_uuid_of_its_own() {
    let dir = Scratch::new();
    let output = RolledFiles::new(dir.join("out"));
    let source = chain(&["type = uuid; prefix = p-"]) + "totalEvents = 1000";
    let sink = output.properties() + "sink.serializer = header_and_text";
    harness::Agent::new(BINARY, &dir, &counting(&source, &sink)).drain();
    let form = r"^\{id=p-[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}\}";
    let (form, lines) = (regex::Regex::new(form).unwrap(), output.lines());
    let ids = lines.iter().map(|line| form.find(line).unwrap().as_str());
    assert_eq!(std::collections::BTreeSet::from_iter(ids).len(), 1000);
}

#[test]
fn a_header_is_removed_by_name_list_or_pattern() {
    let given = ["a", "b", "c", "x1", "x1y"].map(|name| format!("--header={name}=v"));
    let remove = r"type = remove_header; withName = a; fromList = b , c; matching = x\\d";
    let events = tried(&[remove], &given.each_ref().map(String::as_str), b"a");
    assert_eq!(events[0]["headers"], json!({"x1y": "v"}));
}

#[test]
fn a_filter_searches_anywhere_in_the_body() {
    let chain = [
        "type = regex_filter; regex = [0-9]",
        "type = regex_filter; regex = ^[0-9]*$; excludeEvents = true",
    ];
    let events = tried(&chain, &[], b"a\n12\r\r\n\xff1");
    let reasons = [
        "by interceptor 1 (regex_filter)",
        "by interceptor 2 (regex_filter)",
    ];
    assert_eq!(
        field(&events, "reason"),
        json!([reasons[0], reasons[1], null])
    );
    assert_eq!(events[2]["body_bytes"], json!(b"\xff1"));
}

#[test]
fn replacing_keeps_the_character_set_and_never_garbles() {
    let replace =
        r"type = search_replace; searchPattern = 中(\\d)\\d+; replaceString = 文$1*; charset = GBK";
    let events = tried(&[replace], &[], b"\xd6\xd0123\n\xff\n\xd6\xd0123\xff");
    assert_eq!(
        field(&events, "body_bytes"),
        json!([b"\xce\xc41*", b"\xff", b"\xd6\xd0123\xff"])
    );
    assert_eq!(
        field(&events, "fate"),
        json!(["routed", "routed", "dead_letter"])
    );
}

#[test]
fn groups_become_headers_and_one_that_took_no_part_changes_nothing() {
    let extract = format!(
        r"type = regex_extractor; regex = ^(\\S+) (?:user=(\\w+))?; serializers = t u; serializers.u.name = user
          ; serializers.t.name = timestamp; serializers.t.type = {MILLIS}; serializers.t.pattern = yyyy/MM/dd"
    );
    let events = tried(
        &[&extract],
        &["--header=user=old"],
        b"1970/01/02 user=ann\n1970/01/01 x\nnone",
    );
    let expected = json!([
        {"timestamp": "86400000", "user": "ann"},
        {"timestamp": "0", "user": "old"},
        {"user": "old"},
    ]);
    assert_eq!(field(&events, "headers"), expected);
}

#[test]
fn a_pattern_that_runs_away_costs_only_its_event() {
    let input = format!("{}\nab", "a".repeat(60));
    for kind in ["regex_filter; regex", "search_replace; searchPattern"] {
        let events = tried(
            &[&format!(r"type = {kind} = ^(a|a?)+\\1(?=b)")],
            &[],
            input.as_bytes(),
        );
        assert_eq!(field(&events, "fate"), json!(["dead_letter", "routed"]));
    }
}

#[test]
fn try_shows_each_fate_and_nothing_that_drives_a_terminal() {
    let output = try_lines(
        &counting(&minutes(), "type = null"),
        &[],
        b"\x1b[2J01\n99\n",
    );
    let expected = "line 1 goes to c1\n  body: \\u{1b}[2J01\n  header at = 60000\n\
                    line 2 becomes a dead letter: regex_extractor: the text for the header \"at\" is no time by its pattern\n  body: 99\n";
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn bad_events_become_dead_letters_and_the_rest_flow() {
    let dir = Scratch::new();
    let output = RolledFiles::new(dir.join("out"));
    let config = counting(&(minutes() + "totalEvents = 1000"), &output.properties());
    let mut agent = harness::Agent::new(BINARY, &dir, &config);
    agent.drain();
    let numbers = |good| {
        Vec::from_iter(
            (0..1000)
                .filter(|n| (n % 100 < 60) == good)
                .map(|n| n.to_string()),
        )
    };
    assert_eq!(output.lines(), numbers(true));
    let dead = crate::json(
        agent
            .run("dump", &["--dead-letters", "--json"])
            .stdout
            .as_bytes(),
    );
    assert_eq!(field(&dead, "body"), json!(numbers(false)));
    assert!(dead[0]["reason"].as_str().unwrap().contains("no time"));
    assert_eq!(agent.log().matches("become dead letters").count(), 1);
    agent.inspect().channel("c1").assert_balanced();
}

#[test]
fn a_full_budget_of_dead_letters_holds_the_source_up_and_loses_nothing() {
    let dir = Scratch::new();
    let output = RolledFiles::new(dir.join("out"));
    let config = counting(&(minutes() + "totalEvents = 1000"), &output.properties());
    // The capacity keeps each put at 100 events.
    let channel = "a1.channels.c1.type = file\na1.channels.c1.capacity = 400";
    let with_budget = |n| format!("{config}{channel}\na1.channels.c1.deadLetterCapacity = {n}");
    let (mut agent, _dir) = agent(&with_budget(80));
    agent.start();
    agent.wait_until_logged("deadLetterCapacity of 80");
    agent.terminate();
    assert_eq!(agent.inspect().channel("c1").dead_letters, 80);

    agent.configure(&with_budget(400));
    agent.drain();
    assert_eq!(
        (output.count(), agent.inspect().channel("c1").dead_letters),
        (600, 400)
    );
}

/// Rows for [`assert_findings`] from rows of the properties of one interceptor.
pub fn table(rows: &str) -> String {
    let row = |row: &str| {
        let own = row.trim().replace("; ", "; sources.r1.interceptors.i.");
        format!("sources.r1.interceptors = i; sources.r1.interceptors.i.{own}")
    };
    Vec::from_iter(rows.lines().map(row)).join("\n")
}

#[test]
fn mistakes_in_an_interceptor_are_found_before_the_first_event() {
    let errors = format!(
        "type = regex_filter; regx = a; excludeEvents = true => would drop every event
         type = regex_filter; regex = (a => unclosed group
         type = search_replace; searchPattern = a; replaceString = $1 => no group of the pattern
         type = org.apache.flume.interceptor.HostInterceptor => HostInterceptor$Builder`?
         type = regex_extractor; regex = (a); serializers = s => serializers.s.name` is missing
         type = regex_extractor; regex = (a); serializers = s; serializers.s.type = {MILLIS}; serializers.s.pattern = ddT => `T`"
    );
    assert_findings(1, &table(&errors));
    let extractor = "type = regex_extractor; serializers = s; serializers.s.name = h";
    let warnings = format!(
        "{extractor}; regex = a => no group for `s`
         {extractor}; regex = (a); serializers.s1.name = h => did you mean `s`?
         {extractor}; regex = (a); serializers.s.pattern = yyyy => `pattern` is ignored"
    );
    assert_findings(0, &table(&warnings));
}
