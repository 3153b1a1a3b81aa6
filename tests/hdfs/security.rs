use crate::Shared;
use crate::cluster::Hdfs;
use crate::flow::{Flow, NEVER_ROLLING};
use crate::hadoop::shows_and_rewrites_an_open_file;

static KERBEROS: Shared = Shared::new(&["hdfs", "--kerberos", "--datanodes", "1"]);

fn logged_in<'a>(hdfs: &'a Hdfs, sink: &str) -> Flow<'a> {
    let data = hdfs.server.peer.data();
    let data = data.display();
    let login = format!(
        "hdfs.kerberosPrincipal = flume/localhost@TEST\nhdfs.kerberosKeytab = {data}/flume.keytab"
    );
    let mut flow = Flow::new(hdfs, &format!("{NEVER_ROLLING}{login}\n{sink}"));
    flow.agent
        .wrap(&["env", &format!("KRB5_CONFIG={data}/krb5.conf")]);
    flow
}

#[test]
fn a_keytab_lets_the_agent_in_as_itself_or_for_a_user_and_a_refusal_is_told() {
    let hdfs = Hdfs::on(&KERBEROS);
    let mut flow = logged_in(&hdfs, "hdfs.proxyUser = alice");
    shows_and_rewrites_an_open_file(&hdfs, &mut flow);
    assert!(hdfs.listing().starts_with("alice "));
    flow.assert_exact();

    let hdfs = Hdfs::on(&KERBEROS);
    logged_in(&hdfs, "hdfs.rollCount = 500").survive_kills(5, |_| {});

    for (sink, words) in [
        ("hdfs.proxyUser = bob", "impersonate bob"),
        (
            "hdfs.kerberosKeytab = /dev/null/absent",
            "cannot read the keytab",
        ),
        (
            "hdfs.kerberosPrincipal = nobody@TEST",
            "the login has failed",
        ),
    ] {
        let mut flow = logged_in(&hdfs, sink);
        flow.send(1);
        flow.agent.start();
        flow.agent
            .wait_until(words, |agent| agent.log().contains(words));
    }
}
