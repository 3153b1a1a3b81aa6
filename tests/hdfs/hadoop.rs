use harness::{Port, event, wait_until};

use crate::Shared;
use crate::cluster::{Hdfs, PLAIN};
use crate::flow::{self, Flow, NEVER_ROLLING, Place};

#[test]
fn each_event_ends_in_one_finished_file_though_the_agent_is_killed_and_files_are_carried_off() {
    flow::survives_kills(&Hdfs::on(&PLAIN), 12, "");
}

#[test]
fn writers_that_share_a_directory_leave_each_others_files_alone() {
    flow::shares_a_directory(&Hdfs::on(&PLAIN));
}

/// An open file shows a trickle and then more than a block, and the agent is killed holding its lease.
pub fn shows_and_rewrites_an_open_file(hdfs: &Hdfs, flow: &mut Flow) {
    flow.agent.start();
    for events in [1, 1, 3, 12_000, 1] {
        flow.send(events);
        flow.wait_until_shown();
    }
    flow.agent.kill();
    flow.agent.drain();
    assert_eq!(hdfs.files().len(), 1);
}

#[test]
fn an_open_file_shows_its_events_and_its_lease_does_not_hold_up_a_restart() {
    static HADOOP_2: Shared = Shared::new(&["hdfs", "--hadoop2", "--datanodes", "2"]);
    for cluster in [&PLAIN, &HADOOP_2] {
        let hdfs = Hdfs::on(cluster);
        let mut flow = Flow::new(&hdfs, NEVER_ROLLING);
        shows_and_rewrites_an_open_file(&hdfs, &mut flow);
        assert!(flow.agent.log().contains("writes under hdfs://127.0.0.1:"));
        flow.assert_exact();
        flow::survives_kills(&hdfs, 3, "");
    }
}

#[test]
fn a_restart_of_datanodes_and_a_failover_lose_and_repeat_nothing() {
    static HA: Shared = Shared::new(&["hdfs", "--ha"]);
    let hdfs = Hdfs::on(&HA);
    let mut flow = Flow::new(&hdfs, &format!("{NEVER_ROLLING}hdfs.rollCount = 1500"));
    let mut sent = 0;
    flow.agent.start();
    for harm in ["restart-datanodes 1", "failover", "restart-datanodes 3"] {
        std::thread::scope(|scope| {
            let harming = scope.spawn(|| hdfs.order(harm));
            while !harming.is_finished() {
                flow.send(100);
                sent += 100;
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
        });
        flow.send(1500);
        flow.agent.wait_until_delivered("c1", sent);
        sent += 1500;
    }
    flow.agent.kill();
    flow.survive_kills(4, |kill| {
        if kill % 4 == 1 {
            hdfs.order("failover");
        }
    });
}

#[test]
fn a_name_that_hdfs_refuses_is_spelt_otherwise() {
    let hdfs = Hdfs::on(&PLAIN);
    let source = "headers.f1.a = ::1\nheaders.f1.b = .snapshot";
    let mut flow = Flow::with(
        &hdfs,
        source,
        "",
        &format!("{NEVER_ROLLING}hdfs.path = ~//./%{{a}}/%{{b}}/"),
    );
    flow.send(1);
    flow.agent.drain();
    assert!(hdfs.files()[0].starts_with("%3A%3A1/%2Esnapshot/FlumeData."));
}

#[test]
fn an_open_file_that_somebody_moves_is_written_anew() {
    let hdfs = Hdfs::on(&PLAIN);
    let mut flow = Flow::new(&hdfs, NEVER_ROLLING);
    flow.send(10);
    flow.agent.start();
    flow.wait_until_shown();
    hdfs.order(&format!("shell -mv {0} {0}-trash", hdfs.path));
    flow.agent.terminate();
    flow.agent.drain();
    flow.assert_exact();
}

#[test]
fn an_erasure_coded_directory_is_written_with_a_warning() {
    let hdfs = Hdfs::on(&PLAIN);
    hdfs.order(&format!("shell -mkdir {}", hdfs.path));
    hdfs.order(&format!("erasure-code {} XOR-2-1-1024k", hdfs.path));
    let mut flow = Flow::new(&hdfs, NEVER_ROLLING);
    flow.send(30_000);
    flow.agent.drain();
    assert!(flow.agent.log().contains("erasure-coded"));
    assert!(hdfs.read(&hdfs.files()) == event::lines(0..30_000));
}

#[test]
fn a_namenode_that_is_down_is_named_and_its_events_wait() {
    let (hdfs, nobody) = (Hdfs::on(&PLAIN), Port::free());
    let uri = format!("hdfs://{}/logs", nobody.address());
    let mut flow = Flow::new(&hdfs, &format!("{NEVER_ROLLING}hdfs.path = {uri}"));
    flow.send(10);
    flow.agent.start();
    wait_until("it says why", || {
        let reason = flow
            .agent
            .try_inspect("c1")
            .and_then(|channel| channel.reason);
        reason.is_some_and(|reason| reason.contains(&uri) && reason.contains("refused"))
    });
    flow.agent.terminate();
    assert_eq!(flow.agent.inspect().channel("c1").pending_events, 10);
}

#[test]
fn a_header_that_names_a_file_makes_a_dead_letter() {
    flow::passes_a_file_in_the_way(&Hdfs::on(&PLAIN));
}

#[test]
fn a_directory_that_headers_choose_and_that_may_not_be_written_holds_up_no_other() {
    let hdfs = Hdfs::on(&PLAIN);
    hdfs.order(&format!("shell -mkdir -p {}/5", hdfs.path));
    hdfs.order(&format!("shell -chmod 777 {}", hdfs.path));
    flow::passes_over_one_digit(&hdfs, "hdfs.path = ~/%{digit}\nhdfs.proxyUser = alice");
}

/// HDFS books a whole block for each open file.
#[test]
fn a_backlog_of_tiny_files_fits_a_small_quota() {
    let hdfs = Hdfs::on(&PLAIN);
    hdfs.order(&format!("shell -mkdir {}", hdfs.path));
    hdfs.order(&format!("quota {} {}", hdfs.path, 60 << 20));
    let mut flow = Flow::new(&hdfs, "hdfs.fileType = DataStream");
    flow.send(500);
    flow.agent.drain();
    assert!(!flow.agent.log().contains("cannot deliver"));
    flow.assert_exact();
}

#[test]
fn a_claimed_file_that_is_removed_after_its_rename_was_refused_is_written_anew_even_after_a_restart()
 {
    let hdfs = Hdfs::on(&PLAIN);
    let sink = format!("{NEVER_ROLLING}hdfs.rollCount = 10\nhdfs.proxyUser = alice");
    let mut flow = Flow::new(&hdfs, &sink);
    flow.send(9);
    flow.agent.start();
    flow.wait_until_shown();
    hdfs.order(&format!("shell -chmod 555 {}", hdfs.path));
    flow.send(1);
    flow.agent.wait_until_logged("cannot finish");
    flow.agent.terminate();
    hdfs.remove(&hdfs.unfinished());
    hdfs.order(&format!("shell -chmod 777 {}", hdfs.path));
    flow.agent.start();
    flow.agent.wait_until("it is delivered", |agent| {
        agent.books("c1").delivered_events == 10
    });
    flow.agent.terminate();
    assert!(flow.agent.log().contains("another program has removed"));
    flow.assert_exact();
}

#[test]
fn webhdfs_shows_the_files() {
    let hdfs = Hdfs::on(&PLAIN);
    hdfs.put("file", "text");
    let web = hdfs.server.peer.address.split(' ').nth(1).unwrap();
    let url = format!("{web}/webhdfs/v1{}/file?op=OPEN", hdfs.path);
    assert_eq!(
        crate::client().get(url).send().unwrap().text().unwrap(),
        "text"
    );
}
