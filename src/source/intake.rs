//! A source's view of the agent: its interceptors, its selector and its channels.

use std::collections::BTreeMap;

use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wal::{Origin, Rejection};

use super::lineage::{Bequest, inheritance, without_lineage};
use super::{Positions, Receipt, Saved, Signal, Source, Stopped};
use crate::channel::status::{INTERCEPTORS, Reporter, source_subject};
use crate::channel::{Counter, Failure, Fault, Inlet, Meter, Recall, Routed, Target};
use crate::event::{Batch, ORIGIN, ORIGIN_IN_TRANSIT};
use crate::interceptor::Chain;
use crate::retry::{Backoff, Throttle};
use crate::selector::Selector;
use crate::text::printable;

/// Problems of one source that are kept for `inspect` at a time.
const MAX_PROBLEMS: usize = 100;

/// A source that ran this long before it failed is started again without delay.
const HEALTHY_MS: u64 = 10_000;

/// How long a source waits for earlier puts before it says so.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// Events, with the changes to the source's state that go with them. All of it is committed or none.
#[derive(Debug, Default)]
pub struct Put {
    /// The events.
    pub batches: Vec<Batch>,
    /// Keys with their new values; `None` removes one.
    pub positions: Vec<(String, Option<Vec<u8>>)>,
}

/// Where a source puts its events. Its threads and tasks may share it.
pub struct Intake {
    name: String,
    inlet: Inlet,
    interceptors: Chain,
    selector: Box<dyn Selector>,
    bequest: Bequest,
    draining: bool,
    problems: Mutex<BTreeMap<String, Reporter>>,
    /// For the news of dropped events, and of rejected ones.
    throttles: Mutex<[Throttle; 2]>,
}

impl Intake {
    /// The intake of the source called `name`.
    pub fn new(
        name: String,
        inlet: Inlet,
        interceptors: Chain,
        selector: Box<dyn Selector>,
    ) -> Intake {
        Intake {
            name,
            inlet,
            interceptors,
            selector,
            bequest: Bequest::default(),
            draining: false,
            problems: Mutex::default(),
            throttles: Mutex::default(),
        }
    }

    /// Sets what [`bequest`](Self::bequest) and [`draining`](Self::draining) answer.
    pub fn with(self, bequest: Bequest, draining: bool) -> Intake {
        Intake {
            bequest,
            draining,
            ..self
        }
    }

    /// Runs `source` until it returns without a failure, and waits for what it has put.
    pub fn drive(&self, source: &mut dyn Source) {
        let (disk, signal) = (self.inlet.keeper().disk(), self.signal());
        let mut backoff = Backoff::default();
        if self.await_predecessor().is_err() || self.start_interceptors().is_err() {
            return;
        }
        loop {
            let started_ms = disk.ticks_ms();
            let result = source.run(self);
            let flushed = signal.block_on(self.inlet.flush());
            let (Err(failure), Ok(()), false) = (result, flushed, signal.is_stopped()) else {
                return;
            };
            self.meter().add(Counter::GenericProcessingFail, 1);
            self.problem("", Some(format!("{failure}. It keeps trying")));
            if disk.ticks_ms() - started_ms >= HEALTHY_MS {
                backoff.reset();
            }
            backoff.fail(disk.ticks_ms());
            while let Some(until) = backoff
                .waiting_until(disk.ticks_ms())
                .filter(|_| !signal.is_stopped())
            {
                signal.wait(Some(Duration::from_millis(
                    until.saturating_sub(disk.ticks_ms()),
                )));
            }
        }
    }

    /// Before a reload, this source may have put events that are not yet durable.
    fn await_predecessor(&self) -> Result<(), Stopped> {
        let (signal, deadline) = (self.signal(), Instant::now() + QUIET_WAIT);
        let flushed = signal.block_until(Some(deadline), self.inlet.flush());
        if flushed.is_none() && !signal.is_stopped() {
            let text = "it starts once what it read before the reload is stored, which a full or slow disk holds up";
            self.problem("", Some(text.into()));
        }
        signal.block_on(self.inlet.flush())?;
        self.problem("", None);
        Ok(())
    }

    fn start_interceptors(&self) -> Result<(), Stopped> {
        let (signal, links) = (self.signal(), &self.interceptors.links);
        let start = || {
            links
                .iter()
                .try_for_each(|link| link.interceptor.start(signal))
        };
        signal.block_on(self.insist(start, &Recall::default()))
    }

    /// The source's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its meter. Events, batches and failures are counted for it.
    pub fn meter(&self) -> &Meter {
        self.inlet.meter()
    }

    /// What the source has stored, as far as it is durable.
    pub fn saved(&self) -> Saved {
        without_lineage(self.inlet.saved())
    }

    /// As [`saved`](Self::saved), for a source that may have had another name. `is_former` tells
    /// whether the state of a source of its type that is no longer configured is its own.
    pub fn resume(&self, is_former: impl Fn(&Saved) -> bool) -> Result<Saved, Stopped> {
        let own = self.inlet.saved();
        let heritage = inheritance(self.inlet.owner(), &own, &self.bequest.orphans, is_former);
        if let Some((former, inherited)) = heritage {
            tracing::info!(
                "source {:?} goes on from all that {former:?} has stored",
                self.name
            );
            let dropped = own.values.into_keys().map(|key| (key, None));
            let taken = inherited.into_iter().map(|(key, value)| (key, Some(value)));
            return self.amend(Saved::new(), dropped.chain(taken).collect());
        }
        Ok(without_lineage(own))
    }

    /// Commits `positions` with no events, and gives what is stored then: `saved`, if there are none.
    pub(super) fn amend(&self, saved: Saved, positions: Positions) -> Result<Saved, Stopped> {
        if positions.is_empty() {
            return Ok(saved);
        }
        let batches = Vec::new();
        self.put(Put { batches, positions })?.wait()?;
        Ok(self.saved())
    }

    /// What it may take over from other sources.
    pub fn bequest(&self) -> &Bequest {
        &self.bequest
    }

    /// Logs that the file at `path` is read from where another source has left it.
    pub(super) fn tell_of_takeover(&self, path: &Path, position: u64) {
        tracing::info!(
            "source {:?} takes over {path:?} at byte {position} from another source; `flume-wal offsets --reset` has it read whole",
            self.name
        );
    }

    /// Whether the agent is to ship what is there now, and exit.
    pub fn draining(&self) -> bool {
        self.draining
    }

    /// Stopped when the source should return. The source may also use it to wake itself.
    pub fn signal(&self) -> &Signal {
        self.inlet.signal()
    }

    /// The most events that one put should hold, where the source has the choice.
    pub fn max_events(&self) -> usize {
        self.inlet.max_events()
    }

    /// The events that wait in its channels.
    pub fn backlog(&self) -> u64 {
        self.inlet.backlog()
    }

    /// Counts events that it knows may be read twice.
    pub fn count_repeats(&self, possible_repeats: u64) {
        self.inlet.keeper().count_repeats(possible_repeats);
    }

    /// Hands over `put`. Puts become durable in order, so only a source that has somebody to
    /// answer needs the receipt. It blocks while too much is in flight, as with a full channel.
    pub fn put(&self, put: Put) -> Result<Receipt, Stopped> {
        if self.signal().is_stopped() {
            return Err(Stopped);
        }
        self.signal().block_on(self.put_async(put))
    }

    /// As [`put`](Self::put), for a task.
    pub async fn put_async(&self, put: Put) -> Receipt {
        self.put_recallable(put, Recall::default()).await
    }

    /// As [`put_async`](Self::put_async), for a put that `recall` can take back.
    pub async fn put_recallable(&self, put: Put, recall: Recall) -> Receipt {
        self.put_with_rejected(put, Vec::new(), recall).await
    }

    /// As [`put_recallable`](Self::put_recallable), with events that go straight to the dead
    /// letters, each batch with its reason.
    pub async fn put_with_rejected(
        &self,
        put: Put,
        rejected: Vec<(Batch, String)>,
        recall: Recall,
    ) -> Receipt {
        self.problem("", None);
        let batches = put
            .batches
            .iter()
            .chain(rejected.iter().map(|(batch, _)| batch));
        let received = batches.map(|batch| batch.len() as u64).sum();
        let origin = Some(Origin {
            source: self.name.clone(),
            passed: Vec::new(),
        });
        let reject = |(batch, reason)| {
            let origin = origin.clone();
            (batch, Rejection { reason, origin })
        };
        let (mut routed, mut dead) = (Vec::new(), Vec::from_iter(rejected.into_iter().map(reject)));
        for mut batch in put.batches {
            batch.rename_header(ORIGIN_IN_TRANSIT, ORIGIN);
            let mut passage = self.interceptors.enter(batch, &[]);
            self.insist(|| passage.finish(), &recall).await;
            for batch in passage.passed {
                self.selector.route(batch, &mut routed);
            }
            dead.extend(passage.dead);
        }
        routed.extend(dead.into_iter().map(|(batch, reason)| Routed {
            batch,
            targets: vec![Target {
                channel: self.inlet.keeper_index(),
                optional: false,
            }],
            rejected: Some(reason),
        }));
        routed.iter().for_each(|routed| self.tell_of_strays(routed));
        self.inlet
            .put(received, routed, put.positions, recall)
            .await
    }

    /// Calls the interceptors until they succeed or the put is recalled. To the source this is a
    /// wait like that for a full channel: nothing is acknowledged, and no position moves.
    async fn insist(&self, mut attempt: impl FnMut() -> Result<(), Failure>, recall: &Recall) {
        let mut backoff = Backoff::default();
        while let Err(failure) = attempt() {
            if !self.signal().is_stopped() {
                let text = format!("it waits for an interceptor: {failure}. It keeps trying");
                self.problem(INTERCEPTORS, Some(text));
            }
            if recall.is_set() {
                return;
            }
            pause(Duration::from_millis(backoff.fail(0))).await;
        }
        self.problem(INTERCEPTORS, None);
    }

    /// Logs, at a limited rate, events that no sink will get.
    fn tell_of_strays(&self, routed: &Routed) {
        let Some(why) = &routed.rejected else {
            return;
        };
        let (keeper, is_dropped) = (self.inlet.keeper(), routed.targets.is_empty());
        if self.throttles.lock()[usize::from(is_dropped)].allows(keeper.disk().ticks_ms()) {
            let fate = if is_dropped {
                "are dropped, and counted in"
            } else {
                "become dead letters of"
            };
            let (source, channel, why) =
                (&self.name, keeper.name(), printable(why.reason.as_bytes()));
            tracing::warn!("source {source:?}: some events {fate} channel {channel:?}: {why}");
        }
    }

    /// Says what is wrong with `subject`, a file say, in the log at a limited rate and in
    /// `inspect`. `None` says that nothing is.
    pub fn problem(&self, subject: &str, text: Option<String>) {
        match text {
            Some(text) => {
                self.meter()
                    .add(Counter::EventReadFail, u64::from(!subject.is_empty()));
                self.report(subject, &text, Fault::Other);
            }
            None => {
                let mut problems = self.problems.lock();
                if let Some(change) = problems.get_mut(subject).and_then(Reporter::clear) {
                    self.inlet.keeper().commit_soon(change);
                }
            }
        }
    }

    /// As [`problem`](Self::problem), for a text that holds a count. `inspect` shows the latest,
    /// at the cost of a commit for each, so the caller sets the pace.
    pub fn recount(&self, subject: &str, text: &str) {
        self.report(subject, text, Fault::Mishaps);
    }

    fn report(&self, subject: &str, text: &str, fault: Fault) {
        let channel = self.inlet.keeper();
        let mut problems = self.problems.lock();
        if problems.len() >= MAX_PROBLEMS {
            problems.retain(|_, reporter| reporter.is_failing());
        }
        let has_room = problems.len() < MAX_PROBLEMS || problems.contains_key(subject);
        let subject = if has_room { subject } else { "..." };
        let reporter = || Reporter::new(channel.view(), source_subject(&self.name, subject));
        let reporter = problems.entry(subject.to_owned()).or_insert_with(reporter);
        let text = format!("source {:?}: {text}", self.name);
        if let Some(change) = reporter.fail(fault, &text, &**channel.disk()) {
            channel.commit_soon(change);
        }
    }
}

/// Sleeps on a thread of its own, since a put may be awaited where there are no timers.
async fn pause(span: Duration) {
    let (sleeping, awake) = tokio::sync::oneshot::channel::<()>();
    let sleep = move || {
        std::thread::sleep(span);
        drop(sleeping);
    };
    if std::thread::Builder::new().spawn(sleep).is_err() {
        std::thread::sleep(span);
    }
    let _ = awake.await;
}
