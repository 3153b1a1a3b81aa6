//! What the runs share: inputs, servers and Java classes, each made when it is first needed.

use std::cell::{OnceCell, RefCell};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness::Peer;

use super::flow::Flow;
use crate::input;
use crate::peers::{Peers, flume_jars};

pub struct Bench<'a> {
    pub dir: &'a Path,
    pub peers: &'a Peers,
    /// With the name of its kind. Only one runs at a time.
    server: RefCell<Option<(&'static str, Peer)>>,
    classes: OnceCell<PathBuf>,
}

impl<'a> Bench<'a> {
    pub fn new(dir: &'a Path, peers: &'a Peers) -> Self {
        Bench {
            dir,
            peers,
            server: RefCell::default(),
            classes: OnceCell::new(),
        }
    }

    /// The directory with the flow's input files. Only the last two inputs are kept.
    pub fn input(&self, flow: &Flow, lines: u64) -> io::Result<PathBuf> {
        let (files, (wrapping, wrap)) = (flow.files(), flow.wrapping);
        let inputs = self.dir.join("inputs");
        let dir = inputs.join(format!("{:?}-{wrapping}-{lines}-{files}", flow.shape));
        if !dir.exists() {
            fs::create_dir_all(&dir)?;
            for file in 0..files {
                let numbers = lines * file / files..lines * (file + 1) / files;
                input::append_as(flow.shape, wrap, &dir.join(format!("{file}.log")), numbers)?;
            }
        }
        File::open(&dir)?.set_modified(std::time::SystemTime::now())?;
        let mut kept = Vec::from_iter(fs::read_dir(&inputs)?.flatten());
        kept.sort_by_key(|entry| entry.metadata().and_then(|it| it.modified()).ok());
        (kept.iter().rev().skip(2)).try_for_each(|old| fs::remove_dir_all(old.path()))?;
        Ok(dir)
    }

    /// The address of `kafka`, `hdfs` or `s3`, and the directory of its data.
    pub fn server(&self, kind: &'static str) -> (String, PathBuf) {
        let mut server = self.server.borrow_mut();
        server.take_if(|(running, _)| *running != kind);
        let options: &[_] = match kind {
            "hdfs" => &["--fast", "--datanodes", "1"],
            _ => &[],
        };
        let (_, peer) =
            server.get_or_insert_with(|| (kind, Peer::up(&[&[kind], options].concat())));
        let address = peer.address.split(' ').next().unwrap_or_default();
        (address.into(), peer.data())
    }

    pub fn stop_server(&self) {
        self.server.take();
    }

    /// The class path with Flume's jars and the classes of the flows.
    pub fn classpath(&self) -> io::Result<String> {
        let jars = flume_jars()?.join("*");
        let classes = self.classes.get_or_init(|| {
            let classes = self.dir.join("classes");
            let source = |name| {
                format!(
                    "{}/tests/java/classes/{name}.java",
                    env!("CARGO_MANIFEST_DIR")
                )
            };
            let mut javac = Command::new("javac");
            javac
                .args(["-proc:none", "-cp"])
                .arg(&jars)
                .arg("-d")
                .arg(&classes);
            let status = javac
                .args(["FileSink", "Router", "Stamp"].map(source))
                .status();
            assert!(status.is_ok_and(|status| status.success()), "javac failed");
            classes
        });
        Ok(format!("{}:{}", classes.display(), jars.display()))
    }
}
