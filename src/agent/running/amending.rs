//! Carries out an amendment in a running agent, and stops no more of it than that takes:
//!
//! | Amendment | Stops |
//! |---|---|
//! | `release`, `purge`, `requeue` of what a sink rejected | nothing |
//! | `skip` | the channel's sinks |
//! | events that travel, or any change to a log that is not configured | the groups of the logs concerned |

use wal::{LogSpec, LogView};

use super::Running;
use crate::agent::amend::{Action, Amendment, Effect};
use crate::agent::outline::Outline;
use crate::agent::store::as_last_run;
use crate::channel::status::STUCK_MS;
use crate::channel::{Channel, ChannelVitals, Failure};
use crate::plan::Plan;

impl Running {
    /// Asks the sinks, if `amendment` is a release and they run.
    pub fn release(
        &self,
        amendment: &Amendment,
    ) -> Option<impl Future<Output = Result<Effect, Failure>> + use<>> {
        let Action::Release(sink) = &amendment.action else {
            return None;
        };
        let released = self.in_place(amendment)?.release(sink.as_deref())?;
        Some(async {
            let events = released.await?;
            Ok(Effect {
                events,
                possible_repeats: events,
                ..Effect::default()
            })
        })
    }

    /// Carries out `amendment` if nothing need stop for it.
    pub async fn amend_in_passing(&self, amendment: &Amendment) -> Option<Result<Effect, Failure>> {
        let channel = self
            .in_place(amendment)
            .filter(|_| !amendment.concerns_sinks())?;
        Some(submit(amendment, channel).await)
    }

    /// Stops what is in the way of `amendment`, and carries it out if it `is_wanted` still. The agent
    /// runs `plan`, which is given back and must then be applied again, whatever the outcome.
    pub async fn amend(
        &mut self,
        amendment: Amendment,
        plan: Plan,
        is_wanted: impl Fn() -> bool,
    ) -> Result<(Plan, Result<Effect, Failure>), Failure> {
        let in_place = self.in_place(&amendment).cloned();
        let readied = async {
            let extra = self.make_way(&amendment, &plan, in_place.is_some()).await?;
            is_wanted()
                .then_some(extra)
                .ok_or(Failure::from("nobody waits for it any more"))
        };
        let extra = match (readied.await, &in_place) {
            (Err(why), _) => return Ok((plan, Err(why))),
            (Ok(_), Some(channel)) => return Ok((plan, submit(&amendment, channel).await)),
            (Ok(extra), None) => extra,
        };
        self.store_is_current = false;
        let mut opening = self.opening(&plan, false);
        opening.logs.extend(extra);
        let store = self.store.clone();
        let work = move || {
            let mut store = store.lock();
            let outcome = opening.open(&mut store).and_then(|()| {
                let store = store.as_mut().expect("it was just opened");
                amendment.commit(store, &opening.logs, Some(&plan))
            });
            (plan, outcome)
        };
        Ok(tokio::task::spawn_blocking(work).await?)
    }

    /// The running channel of `amendment`, unless its events travel.
    fn in_place(&self, amendment: &Amendment) -> Option<&Channel> {
        self.channels.iter().find(|channel| {
            let state = channel.view().state();
            state.log == amendment.log && !amendment.travels(&state)
        })
    }

    /// Also gives the amendment's log, if `plan` does not have it.
    async fn make_way(
        &mut self,
        amendment: &Amendment,
        plan: &Plan,
        is_in_place: bool,
    ) -> Result<Option<LogSpec>, Failure> {
        let is_it = |view: &LogView| view.state().log == amendment.log;
        let own = self.channels.iter().find(|channel| is_it(channel.view()));
        let retired = self
            .retired()
            .into_iter()
            .find(|log| log.view.as_ref().is_some_and(is_it));
        let view = own
            .map(Channel::view)
            .or(retired.as_ref().and_then(|log| log.view.as_ref()));
        let state = view.ok_or("the agent has no such channel")?.state().clone();
        let mut names = Vec::from_iter(own.map(|channel| channel.name().to_owned()));
        if !is_in_place {
            names.extend(amendment.destinations(&state, plan)?);
        }
        self.refuse_if_hanging(&names, is_in_place)?;
        match is_in_place {
            true => self.outline.forget_sinks_of(&names),
            false => self.outline.forget_channels(&names),
        }
        let kept = self.outline.kept_in(&Outline::of(plan), plan, |_| false);
        self.stop_all_but(&kept, is_in_place, false).await;
        // What the sinks that have stopped left in the books, the decision must see.
        for channel in self
            .channels
            .iter()
            .filter(|channel| names.iter().any(|name| name == channel.name()))
        {
            channel.commit(Vec::new()).await?;
        }
        Ok(retired.as_ref().map(as_last_run))
    }

    /// What does not stop would keep all that has stopped from starting again.
    fn refuse_if_hanging(&self, names: &[String], only_those: bool) -> Result<(), Failure> {
        let all = Vec::from_iter(
            self.channels
                .iter()
                .map(|own| (own.name().to_owned(), own.vitals())),
        );
        let named = Vec::from_iter(all.iter().filter(|(name, _)| names.contains(name)));
        let stops = |(name, vitals): &&(String, ChannelVitals)| {
            names.contains(name)
                || (!only_those && named.iter().any(|(_, own)| own.group == vitals.group))
        };
        let is_long = |since_ms: u64| self.disk.wall_ms().saturating_sub(since_ms) >= STUCK_MS;
        for (name, vitals) in all.iter().filter(stops) {
            if vitals.reading.failure().is_some() {
                return Err(format!(
                    "channel {name:?} cannot commit, so nothing was changed; mend its disk first"
                )
                .into());
            }
            let mut sinks = vitals.sinks.iter();
            if let Some((sink, _)) =
                sinks.find(|(_, own)| own.reading.busy_since_ms.is_some_and(is_long))
            {
                return Err(format!("sink {sink:?} hangs and may yet deliver, so nothing was changed; stop the agent, and run this again").into());
            }
        }
        Ok(())
    }
}

async fn submit(amendment: &Amendment, channel: &Channel) -> Result<Effect, Failure> {
    let (effect, receipt) = amendment.submit(channel)?;
    receipt.await?;
    Ok(effect)
}
