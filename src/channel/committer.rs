//! The meeting place of a commit group: sources and sinks leave requests, and one writer takes
//! whatever came during its last sync.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use wal::Group;
use wal::disk::Disk;

use super::queue::Queue;
use super::request::{BookRequest, PutRequest};
use super::writer::Writer;
use super::{Channel, ChannelSettings, Signal, Step};

/// Commits for the channels that share a source.
pub struct Committer {
    pub(super) disk: Arc<dyn Disk>,
    inbox: Mutex<Inbox>,
    writer: Mutex<Writer>,
    signal: Signal,
    /// That of its first channel.
    name: String,
    /// By owner.
    inlets: Mutex<BTreeMap<String, (usize, Arc<Semaphore>)>>,
}

#[derive(Default)]
struct Inbox {
    puts: Vec<PutRequest>,
    books: Vec<BookRequest>,
    /// Whether requests that could wait should not.
    urged: bool,
    closed: bool,
}

impl Committer {
    /// Makes a channel of each log of `group`, with these names and settings.
    pub fn new(
        disk: Arc<dyn Disk>,
        group: Group,
        channels: Vec<(String, ChannelSettings)>,
    ) -> (Arc<Committer>, Vec<Channel>) {
        let queue = |(log, (name, settings)): (&wal::Log, _)| {
            Arc::new(Queue::new(name, log.view().clone(), settings, &*disk))
        };
        let queues: Vec<_> = group.logs().iter().zip(channels).map(queue).collect();
        let committer = Arc::new(Committer {
            writer: Mutex::new(Writer::new(disk.clone(), group, &queues)),
            disk,
            inbox: Mutex::default(),
            signal: Signal::default(),
            name: queues[0].name.clone(),
            inlets: Mutex::default(),
        });
        let channel = |(log, queue)| Channel {
            queue,
            log,
            committer: committer.clone(),
        };
        let channels = queues.into_iter().enumerate().map(channel).collect();
        (committer, channels)
    }

    /// Commits until [`stop`](Self::stop), then closes.
    pub fn run(&self) {
        while !self.signal.is_stopped() {
            self.step().rest(&self.signal, &*self.disk);
        }
        self.close();
    }

    /// Makes one round, or one piece of upkeep. [`run`](Self::run) is this in a loop; a simulation
    /// or an offline tool calls it itself.
    pub fn step(&self) -> Step {
        let mut writer = self.writer.lock();
        let mut inbox = self.inbox.lock();
        let (puts, books) = (
            std::mem::take(&mut inbox.puts),
            std::mem::take(&mut inbox.books),
        );
        let urged = std::mem::take(&mut inbox.urged);
        drop(inbox);
        writer.receive(puts, books, urged);
        writer.step()
    }

    /// Ends [`run`](Self::run).
    pub fn stop(&self) {
        self.signal.stop();
    }

    /// Commits what can be committed at once, refuses the rest, and seals the logs.
    pub fn close(&self) {
        self.submit(|inbox| (inbox.urged, inbox.closed) = (true, true));
        while self.step() == Step::Again {}
        self.writer.lock().close();
    }

    /// The name of its first channel.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The id and the budget of `owner`'s inlet. They outlast a reload, so that the source's
    /// successor can wait for its puts.
    pub(super) fn inlet(&self, owner: &str, budget: usize) -> (usize, Arc<Semaphore>) {
        let mut inlets = self.inlets.lock();
        let new = (inlets.len(), Arc::new(Semaphore::new(budget)));
        inlets.entry(owner.to_owned()).or_insert(new).clone()
    }

    pub(super) fn put(&self, request: PutRequest) {
        self.submit(|inbox| inbox.puts.push(request));
    }

    pub(super) fn book(&self, request: BookRequest) {
        self.submit(|inbox| inbox.books.push(request));
    }

    /// Has the writer look at everything that waits, now.
    pub(super) fn urge(&self) {
        self.submit(|inbox| inbox.urged = true);
    }

    fn submit(&self, add: impl FnOnce(&mut Inbox)) {
        let mut inbox = self.inbox.lock();
        if !inbox.closed {
            add(&mut inbox);
        }
        drop(inbox);
        self.signal.wake();
    }
}
