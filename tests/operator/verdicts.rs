//! Each cause is provoked, and its remedy is pasted into a shell.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use harness::{Process, Readback, RolledFiles, Signal, event, files_under};
use serde_json::json;

use crate::watched::{Watched, named};

/// A running agent with `events` in `c1`, whose sink is down.
pub fn with_backlog(events: u64, channel: &str) -> Watched {
    let mut site = Watched::new();
    site.output.block();
    site.input.append(0..events);
    site.start_on(&site.flow(channel, &site.output.properties()));
    site
}

pub fn wait_until_pending(site: &Watched, events: u64) {
    site.wait_for("they are accepted", |report| {
        report["channels"][0]["pending_events"] == events
    });
}

#[test]
fn a_channel_with_no_sink_is_given_one() {
    let mut site = Watched::new();
    site.input.append(0..10);
    site.start_on(&site.tail("c1").channel("c1", "type = file"));
    let finding = site.finding("no_sink", "critical");
    site.agent
        .configure(&site.flow("", &site.output.properties()));
    site.paste(&finding, "reload");
    site.wait_until_delivered("c1", 10);
    site.wait_until_well();
}

#[test]
fn a_full_channel_gets_a_higher_limit_of_the_kind_that_it_has_reached() {
    for (limit, value, events) in [("capacity", 100, 200), ("maxBytes", 4 << 20, 20_000)] {
        let site = with_backlog(events, &format!("{limit} = {value}"));
        let finding = site.finding("channel_full", "warning");
        let report = site.report();
        let fill = &report["channels"][0]["fill"];
        assert_eq!(
            (&fill["limit"], &fill["percent"]),
            (&json!(limit), &json!(100.0))
        );
        assert_eq!(report["sources"][0]["waits_for"], json!(["c1"]));
        site.paste(&finding, "printf");
        wait_until_pending(&site, events);
    }
}

#[test]
fn a_volume_that_is_down_to_what_must_stay_free_gives_up_most_of_that() {
    let mut site = with_backlog(1, &format!("minimumRequiredSpace = {}", 1u64 << 60));
    wait_until_pending(&site, 1);
    site.input.append(1..10);
    let finding = site.finding("disk_full", "warning");
    assert!(site.paste(&finding, "df").contains("Avail"));
    site.paste(&finding, "printf");
    wait_until_pending(&site, 10);
}

#[test]
fn a_channel_that_starves_says_which_sibling_holds_its_source_up() {
    let mut site = Watched::new();
    site.input.append(0..1000);
    let config = site
        .tail("c1 c2")
        .channel("c1", "type = file")
        .channel("c2", "type = file\ncapacity = 100");
    let config = config.sink("k1", "c1", &site.output.properties());
    site.start_on(&config);
    let finding = site.finding("blocked_by_sibling", "warning");
    assert!(
        site.agent
            .inspect()
            .channel("c1")
            .reason
            .unwrap()
            .contains("waits for channel \"c2\"")
    );
    site.wait_for("the lag shows", |report| {
        let unread = event::lines(100..1000).len();
        report["sources"][0]["files"]["behind"][0]["lag_bytes"] == unread
    });
    site.agent
        .configure(&format!("{config}a1.sources.r1.selector.optional = c2"));
    site.paste(&finding, "reload");
    site.wait_until_delivered("c1", 1000);
}

#[test]
fn a_log_that_cannot_commit_is_named_by_all_that_wait_for_it() {
    let mut site = Watched::new();
    site.agent
        .wrap(&["sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh"]);
    site.start_on(
        &site
            .tail("c1 c2")
            .channel("c1", "type = file")
            .channel("c2", "type = file"),
    );
    let pid = format!("--pid={}", site.agent.process().id());
    site.run("prlimit", &[&pid, "--fsize=0:"]);
    site.input.append(0..10);
    let finding = site.finding("disk_failing", "critical");
    assert!(
        finding["summary"]
            .as_str()
            .unwrap()
            .contains("File too large"),
        "{finding}"
    );
    site.wait_for("the source waits for it", |report| {
        report["sources"][0]["waits_for"][0] == "c1"
    });
    assert!(site.paste(&finding, "df").contains("channels/c1"));
    site.run("prlimit", &[&pid, "--fsize=unlimited:"]);
    wait_until_pending(&site, 10);
    site.wait_for("it is over", |report| {
        report["sources"][0]["state"] == "running"
    });
}

#[test]
fn a_claim_in_doubt_is_released_to_the_standby_and_counted() {
    let mut site = Watched::new();
    let standby = RolledFiles::new(site.dir.join("standby"));
    let config = site
        .flow("", &site.output.properties())
        .sink("k2", "c1", &standby.properties());
    site.agent.configure(&config.sink_group(
        "g",
        "sinks = k1 k2\nprocessor.type = failover\nprocessor.priority.k1 = 9",
    ));
    let sent = kill_with_a_claim_open(&mut site);
    let refused = site.command("skip", "");
    assert!(
        refused.code == Some(1) && refused.stderr.contains("--release"),
        "{refused:?}"
    );
    for file in site.output.files() {
        fs::remove_file(&file)
            .and_then(|()| fs::create_dir(&file))
            .unwrap();
    }

    site.start();
    let finding = site.finding("claim_in_doubt", "critical");
    let in_doubt = named(&site.report(), "sinks", "k1")["in_doubt_events"]
        .as_u64()
        .unwrap();
    site.paste(&finding, "release");
    site.wait_until_delivered("c1", sent);
    assert_eq!(site.agent.books("c1").possible_repeats, in_doubt);
}

#[test]
fn damage_is_counted_and_its_report_is_cleared_by_repair() {
    let mut site = with_backlog(10, "");
    wait_until_pending(&site, 10);
    site.agent.terminate();
    site.garble(&event::body(5));
    site.output.unblock();
    site.start();
    let finding = site.finding("damage", "critical");
    assert!(
        finding["risk"]
            .as_str()
            .unwrap()
            .contains("lost in all: 10"),
        "{finding}"
    );
    assert!(
        site.command("repair", "--dry-run")
            .stdout
            .contains("would be written off")
    );
    assert_eq!(site.agent.run("inspect", &[]).code, Some(1));
    site.paste(&finding, "repair");
    site.wait_until_well();
    site.agent.inspect().channel("c1").assert_balanced();
}

#[test]
fn an_absent_log_is_waited_for_until_it_is_given_up() {
    let mut site = Watched::new();
    site.agent.drain();
    fs::remove_dir_all(site.agent.data_dir().join("channels/c1")).unwrap();
    site.agent.start();
    site.agent.wait_until_logged("The agent waits");
    site.finding("agent_waiting", "warning");
    assert!(!site.report().to_string().contains("agent_stopped"));
    assert_eq!(
        site.command("repair", "--forget=c1 --dry-run").code,
        Some(0)
    );
    site.paste(&site.finding("log_absent", "critical"), "--forget");
    site.input.append(0..10);
    site.wait_until_delivered("c1", 10);
}

#[test]
fn an_input_file_that_cannot_be_read_is_named_and_opened_up() {
    let mut site = Watched::new();
    if rustix::process::geteuid().is_root() {
        site.agent
            .wrap(&["setpriv", "--bounding-set=-dac_override,-dac_read_search"]);
    }
    site.input.append(0..10);
    let odd = site.input.path().with_file_name("app.log\u{1b}'");
    fs::rename(site.input.path(), &odd).unwrap();
    fs::set_permissions(odd, fs::Permissions::from_mode(0o200)).unwrap();
    site.start_on(&format!(
        "{}a1.sources.r1.filegroups = f\na1.sources.r1.filegroups.f = {}..",
        site.flow("", "type = null"),
        site.input.path().display()
    ));
    let finding = site.finding("input_unreadable", "warning");
    assert!(finding["summary"].as_str().unwrap().contains("app.log"));
    site.paste(&finding, "chmod");
    site.wait_until_delivered("c1", 10);
    site.wait_until_well();
}

#[test]
fn an_agent_that_is_not_running_is_started_as_before_but_for_its_secrets() {
    let mut site = Watched::new();
    site.agent.configure(&site.flow(
        "",
        &(site.output.properties() + "sink.pathManager.extension = ${env:SECRET}"),
    ));
    site.agent.wrap(&["env", "SECRET=hunter2"]);
    site.agent
        .start_with(&["-Dpassword=hunter2", "--no-reload-conf"]);
    site.wait_for("it runs", |report| report["state"] == "running");
    site.agent.kill();
    site.input.append(0..10);
    site.wait_for("the lag shows", |report| {
        report["sources"][0]["files"]["lag_bytes"] == event::lines(0..10).len()
    });
    let finding = site.finding("agent_stopped", "warning");
    assert!(finding.to_string().contains("-Dpassword=..."));
    let holds_it = |file| memchr::memmem::find(&fs::read(file).unwrap(), b"hunter2").is_some();
    assert!(!files_under(site.agent.data_dir()).into_iter().any(holds_it));

    let command = site.remedy(&finding, "--no-reload-conf");
    assert!(
        site.run("bash", &["-c", &command])
            .stderr
            .contains("SECRET")
    );
    let _agent = Process::spawn(
        Command::new("bash")
            .args(["-c", &command])
            .env("SECRET", "log"),
    )
    .unwrap();
    site.wait_until_delivered("c1", 10);
}

#[test]
fn a_suspended_agent_is_found_hung_and_let_go_on() {
    let mut site = Watched::new();
    site.start();
    site.agent.process().signal(Signal::STOP);
    site.input.append(0..10);
    site.paste(&site.finding("agent_hung", "warning"), "kill -CONT");
    site.wait_until_delivered("c1", 10);
}

#[test]
fn a_rejected_file_is_checked_and_stays_rejected_until_it_is_mended() {
    let mut site = Watched::new();
    site.start_on(&site.flow("", &site.output.properties()));
    site.agent.configure(&site.flow("", "type = file_rol"));
    assert_eq!(site.command("reload", "").code, Some(1));
    let finding = site.finding("reload_rejected", "warning");
    let checked = site.run("bash", &["-c", &site.remedy(&finding, "check")]);
    assert!(
        format!("{checked:?}").contains("did you mean `file_roll`"),
        "{checked:?}"
    );

    assert_eq!(site.command("release", "").code, Some(0));
    site.finding("reload_rejected", "warning");
    site.agent
        .configure(&site.flow("", &site.output.properties()));
    site.paste(&finding, "reload");
    site.wait_until_well();
}

#[test]
fn a_source_that_cannot_listen_is_moved_to_another_port() {
    let mut site = Watched::new();
    let (taken, free) = (harness::Port::free(), harness::Port::free());
    let _other = std::net::TcpListener::bind(taken.address()).unwrap();
    let on = |port: &harness::Port| {
        harness::Config::new()
            .source("r1", "c1", &port.source("netcat"))
            .channel("c1", "type = file")
    };
    site.start_on(&on(&taken));
    let finding = site.finding("source_failing", "warning");
    site.agent.configure(&on(&free));
    site.paste(&finding, "reload");
    harness::wait_until("it listens", || free.connect().is_ok());
    site.wait_until_well();
}

#[test]
fn a_command_that_has_failed_for_good_needs_an_operator() {
    let mut site = Watched::new();
    let config = harness::Config::new().source("r1", "c1", "type = exec\ncommand = false");
    site.start_on(&config.channel("c1", "type = file"));
    site.finding("source_failing", "warning");
    assert_eq!(site.report()["sources"][0]["state"], "failing");
    assert_eq!(site.agent.run("inspect", &[]).code, Some(0));
}

/// Tells how many events that took.
pub fn kill_with_a_claim_open(site: &mut Watched) -> u64 {
    // A settlement waits 100 ms for company, so a prompt kill nearly always comes first.
    let mut sent = 0;
    harness::wait_until("a kill leaves a claim open", || {
        site.start();
        site.input.append(sent..sent + 1);
        sent += 1;
        harness::wait_until("it is written", || site.output.count() == sent);
        site.agent.kill();
        site.agent.inspect().channel("c1").claimed_events > 0
    });
    sent
}

#[test]
fn a_skip_does_not_make_a_stuck_channel_look_cured() {
    let site = with_backlog(10, "");
    site.paste(&site.finding("sink_failing", "critical"), "skip");
    let channel = site.report()["channels"][0].clone();
    assert_eq!(
        json!([
            channel["status"],
            channel["out_per_second"],
            channel["dead_letters"]
        ]),
        json!(["stuck", 0.0, 1])
    );
}

#[test]
fn segments_that_are_deleted_under_the_agent_are_missed_and_cost_no_later_event() {
    let mut site = with_backlog(10, "");
    wait_until_pending(&site, 10);
    let is_segment = |file: &std::path::PathBuf| file.extension().is_some_and(|own| own == "seg");
    files_under(site.agent.data_dir())
        .into_iter()
        .filter(is_segment)
        .for_each(|file| fs::remove_file(file).unwrap());
    harness::wait_until("health fails", || {
        site.get("/health").1.contains("critical")
    });
    site.input.append(10..20);
    wait_until_pending(&site, 20);
    assert!(
        site.finding("damage", "critical")["summary"]
            .as_str()
            .unwrap()
            .contains("with 10 undelivered")
    );
    site.agent.kill();
    site.output.unblock();
    site.agent.drain();
    let books = site.agent.books("c1");
    assert_eq!((books.delivered_events, books.lost_events), (10, 10));
}
