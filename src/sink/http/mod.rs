//! The `http` sink: a POST for each event, or for many as lines.
//!
//! The server cannot tell us afterwards what it got, so after a crash a whole claim is in doubt.
//! Claims are therefore small, and one that fails part of the way ends just there.

mod endpoint;
mod policy;

use std::num::NonZeroUsize;

use bytes::Bytes;
use wal::Sequence;
use wal::disk::Disk;

use super::{
    Appetite, Events, Failure, Fault, Guarantee, OpenClaim, Outcome, Progress, Sink, Stage,
};
use crate::config::{Component, Declaration, Invalid, Property, Settings};
use crate::declarations;

use endpoint::Endpoint;
use policy::{Fate, Policy};

const LINES: Property<NonZeroUsize> = Property::new(
    "linesPerRequest",
    "Sends up to this many events in one request, each followed by an LF. Without it a request is one bare body.",
);
const MAX_BYTES: Property<usize> = Property::new(
    "maxRequestBytes",
    "The most that a request of several lines holds.",
)
.default("1048576");

const ALWAYS_BACKS_OFF: &str = "No effect: a failure is always followed by a wait of up to 2 s.";

const OWN: [Declaration; 8] = [
    LINES.declaration,
    MAX_BYTES.declaration,
    policy::DEFAULT_ROLLBACK.declaration,
    policy::ROLLBACK.declaration,
    policy::INCREMENT_METRICS.declaration,
    Declaration::unused(
        "defaultIncrementMetrics",
        "No effect: every delivery is counted.",
    ),
    Declaration::unused("defaultBackoff", ALWAYS_BACKS_OFF),
    Declaration::unused("backoff.*", ALWAYS_BACKS_OFF),
];

pub const HTTP: Component<Box<dyn Sink>> = Component {
    name: "http",
    class: "org.apache.flume.sink.http.HttpSink",
    doc: "Posts bodies to a URL, at least once. A 2xx means delivered; 400, 413 and 422 make a dead \
          letter; anything else is tried again.",
    properties: declarations![endpoint::PROPERTIES, OWN, crate::tls::CLIENT],
    build,
};

/// The most events that a crash can repeat, unless one request holds more.
const MAX_CLAIM_EVENTS: usize = 256;

/// A claim makes no further request after this long. Its sync is cheap beside that.
const CLAIM_MS: u64 = 100;

struct Http {
    endpoint: Endpoint,
    policy: Policy,
    lines: Option<usize>,
    max_bytes: usize,
    /// The size of the next claim: twice what the last one got through.
    window: usize,
    staged: Option<Events>,
    /// A refused request of several lines is halved until the events at fault stand alone. This has
    /// the last event of each half that is still to go, the next on top. It outlasts a claim, so
    /// that each can end in time.
    halves: Vec<Sequence>,
}

/// An event's number and body.
type Numbered<'a> = (Sequence, &'a [u8]);

fn build(settings: &Settings) -> Result<Box<dyn Sink>, Invalid> {
    let (endpoint, policy) = (Endpoint::read(settings), Policy::read(settings));
    Ok(Box::new(Http {
        lines: settings.optional(&LINES).map(NonZeroUsize::get),
        max_bytes: settings.get(&MAX_BYTES),
        endpoint: endpoint?,
        policy: policy?,
        window: 0,
        staged: None,
        halves: Vec::new(),
    }))
}

impl Sink for Http {
    fn guarantee(&self) -> Guarantee {
        Guarantee::Weaker(
            "may post an event again after a crash or a lost answer, and counts those",
        )
    }

    fn appetite(&self, _: &dyn Disk) -> Appetite {
        Appetite {
            events: self
                .window
                .min(MAX_CLAIM_EVENTS)
                .max(self.lines.unwrap_or(1)) as u64,
            claims: 1,
            ..Appetite::default()
        }
    }

    fn stage(&mut self, events: Events, stage: &mut Stage) -> Result<(), Failure> {
        stage.claim(events.numbers().clone(), Vec::new());
        self.staged = Some(events);
        Ok(())
    }

    fn finish(&mut self, claim: &mut OpenClaim) -> Result<Outcome, Failure> {
        let Some(events) = self.staged.take() else {
            return Ok(Outcome::Unknown);
        };
        let mut progress = Progress::default();
        let posted = self.post_all(&events, claim, &mut progress);
        let delivered = progress.delivered.count();
        self.window = if posted.is_ok() {
            2 * delivered as usize
        } else {
            0
        };
        if delivered < events.numbers().count() {
            claim.end_at(progress);
        }
        posted.map(|()| Outcome::Done)
    }

    fn reset(&mut self) {
        self.staged = None;
    }
}

impl Http {
    fn post_all(
        &mut self,
        events: &Events,
        claim: &OpenClaim,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        let numbered = events
            .numbered()
            .flat_map(|(first, batch)| (first..).zip(batch.events().map(|event| event.body())));
        let numbered: Vec<_> = numbered.collect();
        let until_ms = claim.disk().ticks_ms() + CLAIM_MS;
        let mut rest = &numbered[..];
        while let Some(&(next, _)) = rest.first() {
            self.halves.retain(|&last| last >= next);
            let request = &rest[..self.fitting(rest)];
            match self.post(request, claim, progress)? {
                true => rest = &rest[request.len()..],
                false => (self.halves)
                    .extend([request.len(), request.len() / 2].map(|end| request[end - 1].0)),
            }
            if claim.disk().ticks_ms() >= until_ms {
                break;
            }
        }
        Ok(())
    }

    /// How many of `events` go into the next request.
    fn fitting(&self, events: &[Numbered]) -> usize {
        let mut bytes = 0;
        let fitting = events
            .iter()
            .take(self.lines.unwrap_or(1))
            .take_while(|(number, body)| {
                bytes += body.len() + 1;
                bytes <= self.max_bytes && self.halves.last().is_none_or(|last| number <= last)
            });
        fitting.count().max(1)
    }

    /// Tells whether that decided the fate of `events`. If not, they are to be halved.
    fn post(
        &mut self,
        events: &[Numbered],
        claim: &OpenClaim,
        progress: &mut Progress,
    ) -> Result<bool, Failure> {
        let count = events.len() as u64;
        let answer = self.endpoint.post(self.body(events));
        let status = answer.map_err(|error| {
            progress.possible_repeats += count * u64::from(error.was_sent);
            error.fault.because(error)
        })?;
        let fate = self.policy.fate(status.as_u16());
        let goes_again = fate == Fate::Again || (fate == Fate::Never && count > 1);
        if goes_again && policy::may_have_arrived(status.as_u16()) {
            progress.possible_repeats += count;
        }
        match (fate, events) {
            (Fate::Delivered, _) => {
                let runs = events.chunk_by(|a, b| a.0 + 1 == b.0);
                progress
                    .delivered
                    .extend(runs.map(|run| run[0].0..run[0].0 + run.len() as u64));
            }
            (Fate::Again, _) => {
                let fault = match status.as_u16() {
                    401 | 403 | 407 => Fault::Denied,
                    429 | 500.. => Fault::Unreachable,
                    _ => Fault::Other,
                };
                return Err(fault.because(format!("its endpoint answered {status}")));
            }
            (Fate::Never, &[(number, _)]) => {
                claim.check_dead_letter_room()?;
                let reason = format!("the http sink's endpoint answered {status}");
                progress
                    .rejected
                    .push(((number..number + 1).into(), reason));
            }
            (Fate::Never, _) => return Ok(false),
        }
        Ok(true)
    }

    fn body(&self, events: &[Numbered]) -> Bytes {
        let mut body = Vec::with_capacity(events.iter().map(|(_, body)| body.len() + 1).sum());
        for (_, event) in events {
            body.extend_from_slice(event);
            body.extend(self.lines.map(|_| b'\n'));
        }
        body.into()
    }
}
