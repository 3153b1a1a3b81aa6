//! Every agent here has dummy keys and a loopback endpoint, so none looks for a cloud's.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;

use harness::{Proxy, Scratch, wait_until};
use regex::Regex;
use reqwest::Method;
use reqwest::blocking::Client;

use crate::flow::{self, Flow, NEVER_ROLLING, Place};
use crate::{Server, Shared};

static SEAWEED: Shared = Shared::new(&["s3"]);

struct Bucket {
    server: Arc<Server>,
    client: Client,
    prefix: String,
    conf: Scratch,
}

impl Bucket {
    fn new() -> Bucket {
        let bucket = Bucket {
            server: SEAWEED.get(),
            client: crate::client(),
            prefix: format!("{:x}", fastrand::u64(..)),
            conf: Scratch::new(),
        };
        bucket.configure(bucket.address(), "dummy/secret");
        bucket
    }

    fn address(&self) -> SocketAddr {
        self.server
            .peer
            .address
            .trim_start_matches("http://")
            .parse()
            .unwrap()
    }

    fn configure(&self, address: SocketAddr, secret: &str) {
        let text = format!(
            r#"<configuration><property name="fs.s3a.endpoint" value="http://{address}"/>
               <property name="fs.s3a.access.key" value="dummy"/>
               <property name="fs.s3a.secret.key" value="{secret}"/></configuration>"#
        );
        fs::write(self.conf.join("core-site.xml"), text).unwrap();
    }

    fn ask(&self, method: Method, target: &str, body: &str) -> Vec<u8> {
        let request = self
            .client
            .request(method, format!("http://{}/logs{target}", self.address()));
        let response = request.body(body.to_owned()).send().unwrap();
        response.error_for_status().unwrap().bytes().unwrap().into()
    }

    fn keys(&self, query: &str) -> Vec<String> {
        let listing = self.ask(
            Method::GET,
            &format!("?{query}&prefix={}/", self.prefix),
            "",
        );
        let key = Regex::new(&format!("<Key>{}/([^<]+)<", self.prefix)).unwrap();
        let listing = String::from_utf8(listing).unwrap();
        key.captures_iter(&listing)
            .map(|found| found[1].to_owned())
            .collect()
    }

    fn target(&self, name: &str) -> String {
        format!("/{}/{}", self.prefix, name.replace('%', "%25"))
    }
}

impl Place for Bucket {
    fn uri(&self) -> String {
        format!("s3a://logs/{}", self.prefix)
    }

    fn properties(&self) -> String {
        format!("hdfs.confDir = {}", self.conf.display())
    }

    fn files(&self) -> Vec<String> {
        self.keys("list-type=2")
    }

    fn read(&self, names: &[String]) -> Vec<u8> {
        names
            .iter()
            .flat_map(|name| self.ask(Method::GET, &self.target(name), ""))
            .collect()
    }

    fn put(&self, name: &str, text: &str) {
        self.ask(Method::PUT, &self.target(name), text);
    }

    fn remove(&self, names: &[String]) {
        for name in names {
            self.ask(Method::DELETE, &self.target(name), "");
        }
    }

    fn unfinished(&self) -> Vec<String> {
        self.keys("uploads")
    }
}

#[test]
fn each_event_ends_in_one_object_though_the_agent_is_killed_and_objects_are_carried_off() {
    flow::survives_kills(&Bucket::new(), 15, "");
}

#[test]
fn writers_that_share_a_prefix_leave_each_others_objects_alone() {
    flow::shares_a_directory(&Bucket::new());
}

#[test]
fn a_long_file_goes_in_parts_and_a_key_that_is_taken_meanwhile_is_not_overwritten() {
    let bucket = Bucket::new();
    let sink = format!("{NEVER_ROLLING}hdfs.filePrefix = %{{odd}}");
    let mut flow = Flow::with(&bucket, r"headers.f1.odd = a/b\\ é+*", "", &sink);
    flow.send(200_000);
    flow.agent.start();
    flow.agent.wait_until("all is staged", |agent| {
        agent
            .try_inspect("c1")
            .is_some_and(|channel| channel.staged_events == 200_000)
    });
    let taken = bucket.unfinished();
    assert!(
        taken.len() == 1 && taken[0].starts_with("a%2Fb%5C é+*."),
        "{taken:?}"
    );
    bucket.put(&taken[0], "foreign");
    flow.agent.terminate();
    flow.agent.drain();
    assert_eq!(bucket.read(&taken), b"foreign");
    bucket.remove(&taken);
    flow.assert_exact();
}

#[test]
fn lost_replies_repeat_nothing() {
    let bucket = Bucket::new();
    let proxy = Proxy::to(bucket.address());
    bucket.configure(proxy.port.address(), "dummy/secret");
    let mut flow = Flow::new(&bucket, &format!("{NEVER_ROLLING}hdfs.rollCount = 100"));
    flow.agent.start();
    for _ in 0..5 {
        let (files, lost) = (bucket.files().len(), proxy.replies_lost());
        flow.send(4000);
        wait_until("objects appear", || bucket.files().len() > files);
        proxy.lose_replies();
        flow.send(100);
        wait_until("a reply is lost", || proxy.replies_lost() > lost);
        proxy.heal();
        proxy.cut();
    }
    flow.agent.kill();
    flow.agent.drain();
    flow.assert_exact();
}

#[test]
fn keys_in_the_uri_come_first_and_no_secret_is_shown_or_stored() {
    let bucket = Bucket::new();
    bucket.configure(bucket.address(), "hush");
    let mut refused = Flow::new(&bucket, NEVER_ROLLING);
    refused.send(1);
    refused.agent.start();
    refused.agent.wait_until_logged("403");
    assert!(!refused.agent.log().contains("hush"));

    let uri = format!("s3n://dummy:dummy%2Fsecret@logs/{}", bucket.prefix);
    let mut flow = Flow::new(&bucket, &format!("{NEVER_ROLLING}hdfs.path = {uri}"));
    flow.send(10);
    flow.agent.drain();
    flow.assert_exact();
    let stored = harness::files_under(flow.agent.data_dir())
        .into_iter()
        .map(|file| fs::read(file).unwrap());
    for text in stored.chain([flow.agent.log().into()]) {
        assert!(memchr::memmem::find(&text, b"dummy/secret").is_none());
    }
}
