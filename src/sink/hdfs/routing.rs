//! Leads each event to its bucket, or to the dead letters.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use wal::{Ranges, Sequence};

use super::buckets::{Buckets, Run};
use super::format::{Admission, Verdict};
use super::fs::Volumes;
use super::names::Layout;
use crate::escapes::{Clock, Template};
use crate::event::Batch;
use crate::sink::{Events, Failure, Stage};

pub struct Router {
    /// Gives an event's stem.
    pub template: Template,
    pub clock: Clock,
    pub admission: Admission,
}

/// One call's work.
struct Pass<'a> {
    layout: &'a Layout,
    buckets: &'a mut Buckets,
    stage: &'a Stage<'a>,
    now_ms: u64,
    rejected: BTreeMap<&'static str, Ranges>,
    /// No event from this one on is taken.
    until: Sequence,
}

impl Router {
    /// Hands events before `until` to `buckets`, and tells which they took. The others are
    /// rejected or put back.
    pub fn route(
        &mut self,
        events: &Events,
        until: Option<Sequence>,
        buckets: &mut Buckets,
        (layout, volumes): (&Layout, &mut Volumes),
        stage: &mut Stage,
    ) -> Result<Ranges, Failure> {
        let mut pass = Pass {
            layout,
            buckets,
            stage,
            now_ms: stage.disk().ticks_ms(),
            rejected: BTreeMap::new(),
            until: until.unwrap_or(Sequence::MAX),
        };
        let mut unwanted = Ranges::default();
        for (first, batch) in events.numbered() {
            let wanted = pass.until.saturating_sub(first).min(batch.len() as u64) as usize;
            if wanted > 0 {
                let batch = batch.slice(0..wanted);
                for (places, verdict) in self.admission.judge(&batch, volumes, pass.stage.disk())? {
                    let first = first + places.start as u64;
                    self.route_batch(batch.slice(places), first, verdict, &mut pass);
                }
            }
            unwanted.insert(first.max(pass.until)..first + batch.len() as u64);
            if pass.buckets.is_sated() {
                // Events that were put back may come after later ones.
                pass.until = 0;
            }
        }
        let (mut taken, rejected) = (events.numbers().clone(), pass.rejected);
        taken.subtract(&unwanted);
        for (reason, events) in rejected {
            taken.subtract(&events);
            stage.reject(events, reason);
        }
        stage.put_back(&unwanted);
        Ok(taken)
    }

    fn route_batch(&self, batch: Batch, first: Sequence, verdict: Verdict, pass: &mut Pass) {
        let schema = match verdict {
            Ok(schema) => schema,
            Err(reason) => return pass.reject(first, 0..batch.len(), reason),
        };
        let batch = Arc::new(batch);
        self.template
            .expand(&batch, &self.clock, |places, stem| match stem {
                Ok(stem) => pass.fill(Run {
                    stem,
                    schema: schema.as_ref(),
                    batch: &batch,
                    first,
                    places,
                }),
                Err(reason) => pass.reject(first, places, reason),
            });
    }
}

impl Pass<'_> {
    fn fill(&mut self, mut run: Run) {
        if !self.buckets.is_sated() {
            let clock = (&**self.stage.disk(), self.now_ms);
            let check = |stem: &str| self.layout.check(stem);
            if let Err(reason) = self.buckets.fill(&mut run, clock, check) {
                return self.reject(run.first, run.places, reason);
            }
        }
        if !run.places.is_empty() {
            self.until = self.until.min(run.first + run.places.start as u64);
        }
    }

    fn reject(&mut self, first: Sequence, places: Range<usize>, reason: &'static str) {
        let events = first + places.start as u64..first + places.end as u64;
        if events.start < self.until {
            self.rejected.entry(reason).or_default().insert(events);
        }
    }
}
