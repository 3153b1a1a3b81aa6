//! Commands as sources.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use harness::wait_until;
use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::site::Site;

fn shell(script: &str, more: &str) -> String {
    format!("type = exec\nshell = /bin/sh -c\ncommand = {script}\n{more}")
}

#[test]
fn every_kind_of_line_end_ends_an_event_and_bytes_pass_unchanged() {
    let mut site = Site::new("type = exec\ncommand = cat IN/a");
    site.append("a", b"a\nb\r\nc\rd\xff");
    site.agent.drain();
    assert_eq!(
        fs::read(&site.output.files()[0]).unwrap(),
        b"a\nb\nc\nd\xff\n"
    );
}

#[test]
fn a_full_channel_slows_the_command_and_loses_nothing() {
    let source = shell("cat IN/a; touch IN/done", "");
    let mut site = Site::with_channel(&source, "type = file\ncapacity = 10000");
    site.log("a", 0..150_000);
    site.output.block();
    site.agent.start();
    site.agent.wait_until("the channel fills", |agent| {
        agent.books("c1").accepted_events > 5000
    });
    assert!(!site.path("done").exists());
    site.output.unblock();
    site.wait_for(150_000);
    site.assert_exact(150_000);
}

#[test]
fn a_command_is_run_again_and_its_errors_are_logged_when_that_is_asked_for() {
    let more = "restart = true\nrestartThrottle = 10\nlogStdErr = true";
    let mut site = Site::new(&shell(r"echo out; printf 'bad\\033' >&2; exit 3", more));
    site.agent.start();
    site.wait_for(3);
    let log = site.agent.log();
    assert!(
        log.contains(r"stderr: bad\u{1b}") && log.contains("exit status: 3"),
        "{log}"
    );
}

#[test]
fn a_command_that_cannot_be_run_is_named() {
    let mut site = Site::new("type = exec\ncommand = IN/missing --password secret");
    site.agent.start();
    site.wait_for_problem("missing`: No such file");
    assert!(!site.agent.log().contains("secret"));
}

#[test]
fn all_that_a_command_starts_ends_with_the_agent_even_a_killed_one() {
    let stubborn = "trap '' TERM; sleep 100 & echo $!; echo $$; wait";
    let own_group = "echo $$; exec timeout 100 sh -c 'echo $$; exec sleep 100'";
    let daemon = "(env -i setsid sh -c 'trap : TERM; echo $$; exec >&- 2>&-; sleep 100; sleep 100' &); echo $$; sleep 100";
    for (script, killed) in [stubborn, own_group, daemon]
        .into_iter()
        .flat_map(|it| [(it, false), (it, true)])
    {
        let mut site = Site::new(&shell(script, ""));
        site.agent.start();
        site.wait_for(2);
        match killed {
            true => site.agent.kill(),
            false => site.agent.terminate(),
        };
        for id in site.lines() {
            let status = || fs::read_to_string(format!("/proc/{id}/status"));
            wait_until("it has ended", || {
                !status().is_ok_and(|it| !it.contains("zombie"))
            });
        }
    }
}

#[test]
fn a_plain_tail_starts_where_tail_would_and_then_keeps_its_place() {
    for (options, first) in [
        ("-F", 10),
        ("-f -n 2", 18),
        ("-F -n +4", 3),
        ("-F -c +0", 0),
    ] {
        let mut site = Site::new(&format!("type = exec\ncommand = tail {options} IN/a"));
        let lines: Vec<String> = (0..40).map(|number| number.to_string()).collect();
        for part in lines.chunks(20) {
            site.append("a", part.join("\n") + "\n");
            site.agent.drain();
        }
        assert_eq!(site.lines(), lines[first..], "{options}");
        assert!(site.agent.log().contains("instead of running `tail`"));
    }
}

#[test]
fn the_real_tail_runs_when_that_is_asked_for() {
    let mut site = Site::new("type = exec\ncommand = tail -F IN/a\nnativeTail = false");
    site.append("a", "again\n");
    for lines in [1, 2] {
        site.agent.start();
        site.wait_for(lines);
        site.agent.terminate();
    }
    assert_eq!(site.lines(), ["again", "again"]);
}

#[test]
fn a_child_that_holds_the_pipe_does_not_put_off_a_restart() {
    let more = "restart = true\nrestartThrottle = 10";
    let mut site = Site::new(&shell("echo out; sleep 1000 &", more));
    site.agent.start();
    site.wait_for(2);
}

#[test]
fn a_command_that_is_cut_short_is_named_and_gives_no_half_line() {
    for drains in [false, true] {
        let mut site = Site::new(&shell(
            r"printf 'a\\nha'; sleep 100; echo lf",
            "drainTimeout = 2000",
        ));
        if drains {
            site.agent.drain();
        } else {
            site.agent.start();
            site.wait_for(1);
            site.agent.terminate();
        }
        let log = site.agent.log();
        assert!(log.contains("2 bytes of an unfinished line"), "{log}");
        assert_eq!(log.contains("as `--drain` has waited"), drains);
        assert_eq!(site.agent.books("c1").accepted_events, 1);
    }
}

#[test]
fn a_fifo_is_left_to_the_real_tail() {
    let mut site = Site::new("type = exec\ncommand = tail -f IN/fifo");
    mknodat(CWD, site.path("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    site.agent.start();
    let mut writer = fs::File::options();
    writer.write(true).custom_flags(libc::O_NONBLOCK);
    wait_until("tail has the FIFO open", || {
        let fifo = writer.open(site.path("fifo"));
        fifo.is_ok_and(|mut it| it.write_all(b"a\n").is_ok())
    });
    site.wait_for(1);
}

#[test]
fn a_drain_waits_for_a_slow_command_but_not_for_one_that_follows_a_log() {
    let mut slow = Site::new(&shell("echo a; sleep 3.5; echo b", ""));
    slow.agent.start_with(&["--drain"]);
    let mut endless = Site::new("type = exec\ncommand = tail -qF IN/a IN/b");
    endless.append("a", "a\n");
    endless.agent.drain();
    assert_eq!(endless.lines(), ["a"]);
    assert!(slow.agent.wait_for_exit(harness::PATIENCE).status.success());
    assert_eq!(slow.lines(), ["a", "b"]);
}
