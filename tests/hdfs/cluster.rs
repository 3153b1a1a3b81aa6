//! A directory on a real HDFS, seen through Hadoop's own client.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use harness::Scratch;

use crate::flow::Place;
use crate::{Server, Shared};

/// For the tests that do it no harm.
pub static PLAIN: Shared = Shared::new(&["hdfs"]);

pub struct Hdfs {
    pub server: Arc<Server>,
    pub path: String,
    /// Hadoop's configuration for the agent.
    conf: Scratch,
}

impl Hdfs {
    pub fn on(shared: &'static Shared) -> Hdfs {
        let (server, conf) = (shared.get(), Scratch::new());
        let include = server.peer.data().join("conf/core-site.xml");
        // Small blocks, so that files have several.
        let text = format!(
            r#"<configuration xmlns:xi="http://www.w3.org/2001/XInclude"><xi:include href={include:?}/>
               <property><name>dfs.blocksize</name><value>1m</value></property></configuration>"#
        );
        fs::write(conf.join("hdfs-site.xml"), text).unwrap();
        let path = format!("/{:x}", fastrand::u64(..));
        Hdfs { server, path, conf }
    }

    /// Gives an order to `Control.java`.
    #[track_caller]
    pub fn order(&self, line: &str) -> Vec<u8> {
        self.try_order(line)
            .unwrap_or_else(|trace| panic!("{line}: {trace}"))
    }

    fn try_order(&self, line: &str) -> Result<Vec<u8>, String> {
        let port = fs::read_to_string(self.server.peer.data().join("control")).unwrap();
        let (mut stream, mut answer) = (
            TcpStream::connect(format!("127.0.0.1:{port}")).unwrap(),
            Vec::new(),
        );
        writeln!(stream, "{line}").unwrap();
        stream.read_to_end(&mut answer).unwrap();
        let result = answer.strip_prefix(b"ok\n").map(Vec::from);
        result.ok_or_else(|| String::from_utf8_lossy(&answer).into_owned())
    }

    /// Each file as its owner, a space and its path.
    pub fn listing(&self) -> String {
        String::from_utf8(self.order(&format!("list {}", self.path))).unwrap()
    }

    fn paths(&self, names: &[String]) -> String {
        names
            .iter()
            .map(|name| format!(" {}/{name}", self.path))
            .collect()
    }
}

impl Place for Hdfs {
    /// It has no scheme, and so is on `fs.defaultFS`.
    fn uri(&self) -> String {
        self.path.clone()
    }

    fn properties(&self) -> String {
        format!("hdfs.confDir = {}", self.conf.display())
    }

    fn files(&self) -> Vec<String> {
        let name = |line: &str| line.splitn(3, '/').nth(2).unwrap().to_owned();
        self.listing().lines().map(name).collect()
    }

    fn read(&self, names: &[String]) -> Vec<u8> {
        match self.try_order(&format!("read{}", self.paths(names))) {
            // An open file may be between two blocks, or gone by now.
            Err(_) if names.iter().all(|name| name.ends_with(".tmp")) => Vec::new(),
            read => read.unwrap_or_else(|trace| panic!("{names:?}: {trace}")),
        }
    }

    fn put(&self, name: &str, text: &str) {
        let local = self.conf.join("put");
        fs::write(&local, text).unwrap();
        self.order(&format!("shell -mkdir -p {}", self.path));
        self.order(&format!("shell -chmod 777 {}", self.path));
        self.order(&format!(
            "shell -put {} {}/{name}",
            local.display(),
            self.path
        ));
    }

    fn remove(&self, names: &[String]) {
        if !names.is_empty() {
            self.order(&format!("shell -rm{}", self.paths(names)));
        }
    }
}
