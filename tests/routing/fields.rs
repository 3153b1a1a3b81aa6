//! The interceptors that stand in for users' Java classes: `rules`, `json` and `template`.

use std::fs::File;
use std::process::Command;

use serde_json::{Value, json};

use crate::BINARY;
use crate::configuration::assert_findings;
use crate::interceptors::{field, table, tried};

fn header(events: &[Value], name: &str) -> Value {
    let values = events.iter().map(|event| event["headers"][name].clone());
    values.collect()
}

#[test]
fn the_first_rule_that_fits_sets_the_header() {
    let rules = r"type = rules; header = h; rules = hello hi num; rules.hello.prefix = hello
        ; rules.hi.contains = hi; rules.hi.value = greeting; rules.num.regex = ^\\d+$";
    let input = b"hello hi\nsay hello hi\n\xffhi\n12\nhell\n";
    let events = tried(&[&format!("{rules}; default = other")], &[], input);
    let expected = json!(["hello", "greeting", "greeting", "num", "other"]);
    assert_eq!(header(&events, "h"), expected);
    let events = tried(&[rules], &["--header=h=old"], b"12\nx");
    assert_eq!(header(&events, "h"), json!(["num", "old"]));
}

#[test]
fn json_fields_become_headers_just_as_they_are_written() {
    let json = "type = json; headers.id = user.id; headers.user = user; headers.sku = items.1.sku
        ; headers.odd = /a.b/c~1d; headers.none = nothing; headers.price = price";
    let line = r#" {"user": {"id":12345678901234567890123}, "items":[{"sku":1},{"sku":"é\u0041\n"}], "a.b":{"c/d":true}, "nothing":null, "price":1.50} "#;
    let expected = json!({
        "id": "12345678901234567890123",
        "user": r#"{"id":12345678901234567890123}"#,
        "sku": "éA\n",
        "odd": "true",
        "price": "1.50",
    });
    assert_eq!(tried(&[json], &[], line.as_bytes())[0]["headers"], expected);
}

#[test]
fn a_time_is_read_in_each_format_or_makes_a_dead_letter() {
    for (format, good, bad) in [
        ("seconds", "1700000000.123", "1700000000123"),
        ("seconds", r#""1.700000000123E9""#, r#""NaN""#),
        (
            "iso8601",
            r#""2023-11-15T07:13:20.123[Asia/Tokyo]""#,
            r#""2023-11-15T07:13[No/Where]""#,
        ),
        ("millis", "1700000000123", "-1"),
        ("iso8601", r#""2023-11-14T23:13:20.123+01:00""#, "17"),
        (
            "iso8601; time.zone = GMT+8",
            r#""2023-11-15 06:13:20.123""#,
            "{}",
        ),
        (
            "dd.MM.yyyy HH:mm:ss,SSS",
            r#""14.11.2023 22:13:20,123""#,
            r#""""#,
        ),
    ] {
        let json = format!("type = json; time.field = ts; time.format = {format}");
        let input = format!("{{\"ts\":{good}}}\n{{\"ts\":{bad}}}\n{{}}");
        let events = tried(&[&json], &[], input.as_bytes());
        let times = json!(["1700000000123", null, null]);
        assert_eq!(header(&events, "timestamp"), times, "{format}");
        let fates = json!(["routed", "dead_letter", "routed"]);
        assert_eq!(field(&events, "fate"), fates, "{format}");
    }
}

#[test]
fn invalid_json_is_a_dead_letter_unless_it_is_to_be_dropped_or_kept() {
    let deep = format!("{{\"b\":{}", "[".repeat(1 << 20));
    let lines: [&[u8]; 6] = [
        b"{\"a\":1",
        b"{\"a\":1}x",
        b"{\"a\":\"\xff\"}",
        b"12",
        b"",
        deep.as_bytes(),
    ];
    let input = lines.join(&b'\n');
    for (choice, fate) in [("", "dead_letter"), ("drop", "dropped"), ("keep", "routed")] {
        let json = format!("type = json; headers.a = a; invalid = {choice}");
        let events = tried(&[&json], &[], &input);
        assert_eq!(field(&events, "fate"), json!([fate; 6].to_vec()));
        assert_eq!(header(&events, "a"), json!([(); 6].to_vec()));
    }
}

#[test]
fn a_template_quotes_what_it_is_asked_to() {
    let given = ["--header=a=x,\"y\"/z", "--header=timestamp=86400000"];
    for (template, expected) in [
        (
            "%{a}|%{none}|%[body]|100%%{a}|%Y-%m-%d",
            r#"x,"y"/z||b\"|100%{a}|1970-01-02"#,
        ),
        (
            "%{a:csv},%{timestamp:csv},%[body:csv]",
            r#""x,""y""/z",86400000,"b\""""#,
        ),
        (
            "[%{a:json},%{none:json},%[body:json]]",
            r#"["x,\"y\"/z",null,"b\\\""]"#,
        ),
    ] {
        let template = format!("type = template; template = {template}");
        assert_eq!(tried(&[&template], &given, br#"b\""#)[0]["body"], expected);
    }
}

#[test]
fn what_a_template_cannot_write_is_a_dead_letter_as_it_came() {
    let long = "x".repeat(9 << 20);
    for (template, body) in [
        ("%[body:json]", &b"\xff"[..]),
        ("%Y", b"a"),
        ("%[body]%[body]", long.as_bytes()),
    ] {
        let template = format!("type = template; template = {template}");
        let event = &tried(&[&template], &["--header=timestamp=soon"], body)[0];
        assert_eq!(event["fate"], "dead_letter");
        assert!(event["body"] == json!(str::from_utf8(body).ok()));
    }
}

#[test]
fn mistakes_in_rules_fields_and_templates_are_found_by_check() {
    let errors = "type = rules; header = h; rules = a; rules.a.prefx = x => did you mean `a1.sources.r1.interceptors.i.rules.a.prefix`
         type = rules; header = h; rules = a; rules.a.prefix = x; rules.a.regex = x => exactly one test
         type = rules; rules = a; rules.a.prefix = x => header` is missing
         type = json; time.field = ts => time.format` is missing
         type = json; time.field = ts; time.format = unix => seconds, millis, iso8601
         type = json; headers.a = $.a[0] => a path such as
         type = json; invalid = skip => dead_letter, drop, keep
         type = template; template = %{a:xml} => `json` or `csv`
         type = template; template = %{a => to end each escape";
    assert_findings(1, &table(errors));
}

#[test]
fn the_examples_do_what_they_say() {
    let examples = [
        ("route-by-rules", "access.log", "line 1 goes to api\n"),
        (
            "json-to-csv",
            "orders.json",
            "body: 2026-03-04,\"Lin, Wei\",B-7\n",
        ),
        #[cfg(feature = "script")]
        (
            "script",
            "access.log",
            r#"{"method":"GET","path":"/api/orders/4898","status":200}"#,
        ),
    ];
    for (example, sample, expected) in examples {
        let mut command = Command::new(BINARY);
        command.args(["try", "-f", &format!("conf/{example}.conf")]);
        let sample = File::open(format!("conf/sample/{sample}")).unwrap();
        let output = command.env("TZ", "UTC").stdin(sample).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && said.contains(expected),
            "{output:?}"
        );
    }
}
