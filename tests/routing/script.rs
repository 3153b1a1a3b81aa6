//! The `script` interceptor: what a script can do, and what it cannot.

use std::fs;

use harness::{Agent, Config, Readback, RolledFiles, Scratch, TailedFile};
use serde_json::{Value, json};

use crate::configuration::assert_findings;
use crate::interceptors::{field, table, tried};
use crate::{BINARY, chain, counting, try_lines};

/// What `try` makes of `input` when `intercept(e)` has `code` for its lines from the second on.
fn run(code: &str, properties: &str, input: &[u8]) -> Vec<Value> {
    let dir = Scratch::new();
    let file = dir.join("own.luau");
    fs::write(&file, format!("function intercept(e)\n{code}\nend")).unwrap();
    let script = format!("type = script; file = {}{properties}", file.display());
    tried(&[&script], &["--header=old=1"], input)
}

#[track_caller]
fn assert_dead(event: &Value, reason: &str) {
    assert_eq!(event["fate"], "dead_letter", "{event}");
    assert!(
        event["reason"].as_str().unwrap().contains(reason),
        "{event}"
    );
    assert_eq!(event["headers"], json!({"old": "1"}));
}

#[test]
fn a_script_changes_splits_and_drops_events_and_keeps_its_state() {
    let code = r#"
        count = (count or 0) + 1
        if e.body == "drop" then return false end
        if e.body == "two" then return { { body = "1" }, { body = "2", headers = e.headers } } end
        e.body ..= "\0"
        e.headers.old, e.headers.count, e.headers.even = nil, count, count % 2 == 0"#;
    let events = run(code, "", b"a\ndrop\ntwo\n\xff");
    assert_eq!(
        field(&events, "body"),
        json!(["a\0", "drop", "1", "2", null])
    );
    assert_eq!(events[1]["fate"], "dropped");
    assert_eq!(events[4]["body_bytes"], json!([255, 0]));
    let old = json!({"old": "1"});
    let counted = |count, even| json!({"count": count, "even": even});
    let expected = json!([counted("1", "false"), old, {}, old, counted("4", "true")]);
    assert_eq!(field(&events, "headers"), expected);
}

#[test]
fn an_event_on_which_a_script_fails_is_a_dead_letter_as_it_came() {
    for (code, reason) in [
        (
            "e.headers.x = 1\nlocal y = e.nothing.more",
            "own.luau:3: attempt to index nil",
        ),
        ("error({})", "own.luau:2: "),
        ("\njson.decode('{')", "own.luau:3: the text is not JSON"),
        ("local t = {} t.t = t json.encode(t)", "holds itself"),
        ("e.body = nil return e", "`body` is not a string"),
        ("return { e, { headers = {} } }", "`body` is not a string"),
        ("return { headers = {} }", "`body` is not a string"),
        ("return 'text'", "it returns a string"),
        ("e.headers.x = {}", "the header x cannot be a table"),
        ("e.headers.x = '\\xff'", "not UTF-8"),
        ("e.body = string.rep('x', 2^24 + 1)", "over 16 MiB"),
        (
            "e.body = string.rep('x', 2^20) return table.create(1000, e)",
            "maxMemory",
        ),
        ("intercept(e)", "stack overflow"),
    ] {
        let events = run(code, "; timeout = 20000", b"a");
        assert_eq!(field(&events, "body"), json!(["a"]), "{code}");
        assert_dead(&events[0], reason);
    }
}

#[test]
fn a_script_that_runs_away_costs_only_its_event() {
    for code in [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "pcall(function() while true do end end) return false",
        "coroutine.resume(coroutine.create(function() while true do end end))",
        "string.find(string.rep('a', 5000), '.-.-.-.-b')",
        "table.sort({ 1, 2, 3 }, function() while true do end end)",
    ] {
        let events = run(
            &format!("if e.body == 'a' then {code} end"),
            "; timeout = 20",
            b"a\nb",
        );
        assert_dead(&events[0], "own.luau:2: it takes over 20 ms");
        assert_eq!(events[1]["fate"], "routed", "{code}");
    }
}

#[test]
fn each_event_of_a_batch_has_its_own_time_and_its_own_fate() {
    let code = "local n = tonumber(e.body)
        if n == 300 then pcall(function() while true do end end) return false end
        if n % 1000 == 7 then e.headers.x = 1 error('odd') end
        if n % 500 == 1 then e.body ..= string.rep(' ', 70000) end
        local x = 0 for i = 1, 2000 do x += i end";
    let script = format!(
        "type = script; timeout = 20; script = function intercept(e) {} end",
        code.replace('\n', " ")
    );
    let source = format!("type = seq\ntotalEvents = 9000\n{}", chain(&[&script]));
    let config = Config::new()
        .source("r1", "c1", &source)
        .channel("c1", "type = file");
    let (mut agent, _dir) = crate::agent(&config);
    agent.drain();
    let number = |event: harness::Dumped| {
        str::from_utf8(event.body.trim_ascii())
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let expected = Vec::from_iter((0..9000).filter(|&n| n != 300 && n % 1000 != 7));
    assert!(Vec::from_iter(agent.dump().into_iter().map(number)) == expected);
    assert_eq!(agent.inspect().channel("c1").dead_letters, 10);
}

#[test]
fn an_event_that_is_too_long_for_the_memory_fails_alone() {
    let dir = Scratch::new();
    let input = TailedFile::create(dir.join("in/a.log"));
    let short = "short\n".repeat(300);
    fs::write(
        input.path(),
        format!("{short}{}\n{short}", "x".repeat(700_000)),
    )
    .unwrap();
    let script = chain(&["type = script; maxMemory = 1000000; script = function intercept(e) end"]);
    let config = Config::new()
        .source("r1", "c1", &(input.properties() + &script))
        .channel("c1", "type = file");
    let mut agent = Agent::new(BINARY, &dir, &config);
    agent.drain();
    let report = agent.inspect();
    let channel = report.channel("c1");
    assert_eq!((channel.pending_events, channel.dead_letters), (600, 1));
}

#[test]
fn a_full_memory_costs_only_an_event_that_fills_it_alone() {
    let script = "type = script; maxMemory = 4000000; timeout = 20000; script = kept = {} \
        function intercept(e) table.insert(kept, string.rep(#kept, tonumber(e.body))) end";
    let input = "900000\n".repeat(9) + "9000000\n1";
    let fates = [vec!["routed"; 9], vec!["dead_letter", "routed"]].concat();
    let events = tried(&[script], &[], input.as_bytes());
    assert_eq!(field(&events, "fate"), json!(fates));
    assert!(events[9]["reason"].as_str().unwrap().contains("maxMemory"));
}

#[test]
fn a_script_reaches_nothing_outside_itself() {
    let code = "e.body = json.encode({ io, require, loadstring, load, dofile, package, getfenv, \
        os.execute, os.getenv, os.exit, os.remove, debug.getregistry })";
    assert_eq!(run(code, "", b"a")[0]["body"], "{}");
    assert_dead(&run("string.rep = nil", "", b"a")[0], "readonly");

    let script = chain(&["type = script; script = function intercept(e) print(e.body, 1) end"]);
    let output = try_lines(&counting(&script, "type = null"), &["--json"], b"\x1b[2J");
    assert_eq!(output.stderr, b"script: \\u{1b}[2J 1\n");
    assert_eq!(crate::json(&output.stdout).len(), 1);
}

#[test]
fn json_comes_back_with_its_numbers_nulls_and_empty_arrays() {
    let line = r#"{"e":[],"f":[0.9238829120510785,116.39712899999999,1e999],"id":9007199254740993,"n":null,"o":{},"s":"é\n","t":1700000000123,"z":[1,null,-123456789012345678901234]}"#;
    let code = "local it = json.decode(e.body) e.body = json.encode(it) e.headers = { id = it.id, n = it.n }";
    let events = run(code, "", line.as_bytes());
    assert_eq!(events[0]["body"], line);
    assert_eq!(events[0]["headers"], json!({"id": "9007199254740993"}));
}

#[test]
fn decoding_json_stays_within_the_limit_on_memory() {
    let script = "type = script; maxMemory = 8000000; timeout = 60000; script = function intercept(e) \
        json.decode('[' .. string.rep('{\"a\":1},', 200000) .. 'broken') end";
    let events = tried(&[script], &["--header=old=1"], b"a");
    assert_dead(&events[0], "maxMemory");
}

#[test]
fn check_finds_a_script_that_cannot_run() {
    let errors = r"type = script => exactly one script
         type = script; file = /nowhere/a.luau => cannot be read
         type = script; script = \n\nx = 1\nfunction intercept(e) if => script:2:
         type = script; script = function filter(e) end => no global function `intercept`
         type = script; script = while true do end; timeout = 1 => takes over 10 ms
         type = script; script = function intercept(e) end; maxMemory = 1 => maxMemory";
    assert_findings(1, &table(errors));
}

#[test]
fn a_reload_takes_up_a_changed_script_and_does_not_wait_for_one_that_runs_away() {
    let dir = Scratch::new();
    let (input, output) = (
        TailedFile::create(dir.join("in/a.log")),
        RolledFiles::new(dir.join("out")),
    );
    let file = dir.join("own.luau");
    let script = chain(&[&format!("type = script; file = {}", file.display())]);
    let config = Config::new()
        .source("r1", "c1", &(input.properties() + &script))
        .channel("c1", "type = file")
        .sink("k1", "c1", &output.properties());
    fs::write(
        &file,
        "function intercept(e) print('begun') while true do end end",
    )
    .unwrap();
    fs::write(input.path(), "a\n".repeat(5000)).unwrap();
    let mut agent = Agent::new(BINARY, &dir, &config);
    agent.start();
    agent.wait_until_logged("begun");

    fs::write(&file, "function intercept(e) e.body = 'new' end").unwrap();
    agent.wait_until("it reloads", |agent| {
        agent.run("reload", &[]).code == Some(0)
    });
    agent.wait_until("all is delivered", |_| output.count() == 5000);
    agent.terminate();
    assert_eq!(output.lines(), ["new"; 5000]);
    agent.inspect().channel("c1").assert_delivered(5000);
}
