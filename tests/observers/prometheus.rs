use std::fmt::Write;
use std::fs;

use crate::PROJECT;
use crate::watched::Watched;

#[track_caller]
fn shell(site: &Watched, command: &str) {
    let finished = site.run("sh", &["-c", command]);
    assert_eq!(
        finished.code,
        Some(0),
        "{}{}",
        finished.stdout,
        finished.stderr
    );
}

/// Has promtool check which of the example rules fire after 20 minutes of the metrics `text`.
#[track_caller]
fn assert_alerts(site: &Watched, text: &str, firing: &[&str]) {
    let mut test = format!(
        "rule_files: [{PROJECT}/conf/alerts.yml]\ntests:\n- interval: 1m\n  input_series:\n"
    );
    for (series, value) in text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.rsplit_once(' '))
    {
        writeln!(test, "  - {{ series: '{series}', values: '{value}+0x20' }}").unwrap();
    }
    test += "  promql_expr_test:\n  - expr: 'group by (alertname) (ALERTS{alertstate=\"firing\"})'\n    eval_time: 20m\n    exp_samples:\n";
    for alert in firing {
        writeln!(
            test,
            "    - {{ labels: '{{alertname=\"FlumeWal{alert}\"}}', value: 1 }}"
        )
        .unwrap();
    }
    fs::write(site.dir.join("test.yml"), test).unwrap();
    shell(site, "promtool test rules test.yml");
}

#[test]
fn the_metrics_pass_promtool_and_the_example_alerts_fire_just_when_they_should() {
    let mut site = Watched::new();
    site.input.append(0..10);
    let config = site.flow("capacity = 100", &site.output.properties());
    site.start_on(&config.to_string().replace("k1", "k\"1"));
    site.wait_until_delivered("c1", 10);
    let healthy = site.get("/metrics/prometheus").1;
    fs::write(site.dir.join("metrics"), &healthy).unwrap();
    // Flume's own names are not in Prometheus's style. The test of the rules reads them too.
    shell(&site, "grep -v Flume_ metrics | promtool check metrics");
    assert_alerts(&site, &healthy, &[]);

    let rules = fs::read_to_string(format!("{PROJECT}/conf/alerts.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    site.agent.terminate();
    site.output.block();
    site.input.append(10..1000);
    site.start();
    harness::wait_until("it is stuck", || {
        site.get("/metrics/prometheus")
            .1
            .contains("stuck{channel=\"c1\"} 1")
    });
    let stuck = site.get("/metrics/prometheus").1;
    for name in words.filter(|word| word.starts_with("flume_wal_")) {
        assert!(
            stuck.contains(&format!("\n{name}")),
            "a rule uses {name}, which is no metric"
        );
    }
    assert_alerts(
        &site,
        &stuck,
        &[
            "ChannelStuck",
            "NotTakingEvents",
            "ChannelFilling",
            "NeedsAttention",
        ],
    );
}
