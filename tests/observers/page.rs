use harness::while_feeding;
use serde_json::{Value, json};

use crate::PROJECT;
use crate::watched::Watched;

/// What Chromium shows once the page gives this verdict. The picture stays in the build directory.
#[track_caller]
fn look(site: &Watched, verdict: &str) -> Value {
    let picture = format!(
        "{}/page-{}.png",
        env!("CARGO_TARGET_TMPDIR"),
        verdict.replace(' ', "-")
    );
    let (script, url) = (
        format!("{PROJECT}/tests/page/look.js"),
        format!("http://{}/", site.port.address()),
    );
    let finished = site.run("node", &[&script, &url, verdict, &picture]);
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    let seen: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!(
        (&seen["errors"], &seen["elsewhere"]),
        (&json!([]), &json!([]))
    );
    seen
}

#[test]
fn the_page_draws_the_flow_and_live_charts_and_gives_the_verdicts_of_inspect() {
    let mut site = Watched::new();
    let config = site.flow("", &site.output.properties());
    let mut input = harness::TailedFile::create(site.input.path());
    site.start_on(&config.to_string().replace("k1", "<img>"));
    let mut healthy = Value::Null;
    let sent = while_feeding(&mut input, || healthy = look(&site, "all is well"));
    assert_eq!(
        healthy["nodes"],
        json!(["r1 · TAILDIR", "c1 · file", "<img> · file_roll"])
    );
    assert_eq!(
        (&healthy["edges"], &healthy["commands"]),
        (&json!(2), &json!([]))
    );
    assert_eq!(
        healthy["moving"].as_array().unwrap()[..2],
        ["series in", "series out"]
    );

    site.agent.terminate();
    site.output.block();
    input.append(sent..sent + 1);
    site.start();
    let stuck = look(&site, "sink failing");
    let finding = site.finding("sink_failing", "critical");
    let remedies = finding["remedies"].as_array().unwrap().iter();
    assert_eq!(
        stuck["commands"],
        Value::from_iter(remedies.filter_map(|own| own["command"].as_str()))
    );
    assert_eq!(stuck["states"], json!(["running", "stuck", "failing"]));
}
