//! The hdfs sink on real servers, which `tests/interop/up` starts.

mod cluster;
#[path = "../common/hdfs.rs"]
mod flow;
mod formats;
mod hadoop;
mod s3;
mod security;

use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread;

use harness::Peer;

/// A server that tests share. It starts with the first, and ends when none is using it.
struct Shared {
    args: &'static [&'static str],
    running: Mutex<Weak<Server>>,
}

struct Server {
    peer: Peer,
    /// Keeps the thread alive that started the peer, and with whose end it would die.
    _keeper: mpsc::Sender<()>,
}

impl Shared {
    const fn new(args: &'static [&'static str]) -> Shared {
        Shared {
            args,
            running: Mutex::new(Weak::new()),
        }
    }

    fn get(&'static self) -> Arc<Server> {
        let mut running = self.running.lock().unwrap();
        running.upgrade().unwrap_or_else(|| {
            let ((started, peer), (_keeper, kept)) = (mpsc::channel(), mpsc::channel());
            thread::spawn(move || (started.send(Peer::up(self.args)).is_ok(), kept.recv()));
            let peer = peer.recv().expect("the server starts");
            let server = Arc::new(Server { peer, _keeper });
            *running = Arc::downgrade(&server);
            server
        })
    }
}

fn client() -> reqwest::blocking::Client {
    flume_wal::tls::provider();
    reqwest::blocking::Client::builder()
        .no_proxy()
        .build()
        .unwrap()
}
