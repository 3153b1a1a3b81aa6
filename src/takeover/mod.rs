//! Takes over the events that Flume left in a file or spillable channel: in order, and once.
//!
//! [`replay`] finds them, [`copy`] commits them before any source runs, and [`receipt`] then tells
//! Flume so. No file of Flume's is changed or removed. The positions of file sources are taken
//! over by those sources; see [`Handover`](crate::source::Handover).

mod checkpoint;
mod copy;
mod lock;
mod logs;
mod protobuf;
mod receipt;
mod replay;

use indicatif::{ProgressBar, ProgressStyle};
use wal::{LogView, Store};

use crate::channel::{Failure, FlumeDirs};
use crate::plan::{ChannelPlan, Plan, SourcePlan};
use lock::InUse;
pub use lock::Lock;
use logs::{Logs, is_same_file};
use receipt::Receipts;
use replay::Backlog;

/// A long copy writes this many receipts on its way, in case it is given up and Flume is started.
const INTERIM_RECEIPTS: usize = 64;

/// Where Flume would have kept a channel.
pub struct FlumeChannel {
    /// An index into [`Plan::channels`].
    pub index: usize,
    name: String,
    dirs: FlumeDirs,
    /// Another channel that has one of its data directories.
    rival: Option<String>,
}

/// A backlog that Flume cannot touch while this lives.
struct Held {
    logs: Logs,
    backlog: Backlog,
    _locks: Vec<Lock>,
}

/// What a start of `plan` would take over, and what it would refuse, for a person. It changes nothing.
pub fn preview(plan: &Plan) -> Vec<Result<String, String>> {
    let of_source = |source: &SourcePlan| {
        let named = |text| format!("source {}: {text}", source.name);
        let preview = source.source.handover()?.preview().transpose()?;
        Some(preview.map(named).map_err(named))
    };
    let channels = FlumeChannel::all_of(plan).into_iter();
    let channels =
        channels.filter_map(|it| it.preview().map_err(|why| why.to_string()).transpose());
    plan.sources
        .iter()
        .filter_map(of_source)
        .chain(channels)
        .collect()
}

/// Leaves of `plan` what a handback drains: no backlog of Flume's, and only the sources whose input
/// Flume goes on with. Those are read to their end, as Flume would not find a rotated file.
pub fn trim_for_handback(plan: &mut Plan) {
    plan.sources.retain(|it| it.source.handover().is_some());
    (plan.channels.iter_mut()).for_each(|it| it.settings.flume_dirs = None);
}

/// Leaves things so that Flume goes on from `store`, which is drained. Says how, for a person.
pub fn hand_back(plan: &Plan, store: &mut Store) -> Result<Vec<String>, Failure> {
    for channel in FlumeChannel::all_of(plan) {
        channel.hand_back(&store.views[channel.index])?;
    }
    let mut notes = Vec::new();
    for source in &plan.sources {
        let Some(handover) = source.source.handover() else {
            continue;
        };
        let named = |text| format!("source {}: {text}", source.name);
        let saved = store
            .newest_values(|owner| owner == source.owner())
            .pop_first();
        let saved = saved.map(|(_, owned)| owned.values).unwrap_or_default();
        let (note, changes) = handover.hand_back(&saved).map_err(named)?;
        store.commit(source.round(changes))?;
        notes.push(named(note));
    }
    let configured = plan.channels.iter().map(|it| &it.name).zip(&store.views);
    let retired = store
        .retired
        .iter()
        .filter_map(|it| Some((&it.name, it.view.as_ref()?)));
    for (name, view) in configured.chain(retired) {
        let state = view.state();
        let (dead, pending) = (state.dead.count(), state.pending.count());
        notes.extend((dead + pending > 0).then(|| {
            format!("channel {name}: {dead} dead letters and {pending} pending events stay in the store; see `flume-wal inspect`")
        }));
    }
    Ok(notes)
}

impl FlumeChannel {
    /// One that belongs to no plan, to be previewed.
    pub fn at(dirs: FlumeDirs) -> FlumeChannel {
        FlumeChannel {
            index: 0,
            name: String::new(),
            dirs,
            rival: None,
        }
    }

    /// Those of `plan`.
    pub fn all_of(plan: &Plan) -> Vec<FlumeChannel> {
        let of = |(index, channel): (usize, &ChannelPlan)| {
            let dirs = channel.settings.flume_dirs.clone()?;
            let is_rival = |other: &&ChannelPlan| {
                let mut theirs = other.settings.flume_dirs.iter().flat_map(|it| &it.data);
                other.name != channel.name
                    && theirs.any(|dir| dirs.data.iter().any(|own| is_same_file(own, dir)))
            };
            Some(FlumeChannel {
                index,
                name: channel.name.clone(),
                rival: plan
                    .channels
                    .iter()
                    .find(is_rival)
                    .map(|it| it.name.clone()),
                dirs,
            })
        };
        plan.channels.iter().enumerate().filter_map(of).collect()
    }

    /// What a start would take over from it, for a person.
    pub fn preview(&self) -> Result<Option<String>, Failure> {
        let (running, name) = (self.test_locks(), &self.name);
        let found = self.untaken().and_then(|logs| {
            let backlog = logs.map(|mut logs| self.replay(&mut logs));
            backlog.transpose()
        });
        let backlog = match found {
            // Its files change under us.
            Err(_) if running.is_err() => None,
            found => found.map_err(|why| self.refusal(why))?,
        };
        let mut parts = Vec::from_iter(running.err().map(|it| it.to_string()));
        if let Some(Backlog { events, doubts, .. }) = backlog {
            let (count, dirs) = (events.len(), &self.dirs.data);
            parts.push(format!("takes over {count} events from Flume in {dirs:?}"));
            parts.extend(doubts);
        }
        Ok((!parts.is_empty()).then(|| format!("channel {name}: {}", parts.join("; "))))
    }

    /// Commits the backlog to the channel's log in `store`, which is in no group yet. Where Flume
    /// has been, the result keeps it from opening the channel.
    pub fn take_over(&self, store: &mut Store) -> Result<Vec<Lock>, Failure> {
        let mut take = || {
            self.hold()?.map_or(Ok(()), |held| self.copy(held, store))?;
            let has_been_here = Logs::list(&self.dirs.data)?.has_any()?;
            let dirs = self.dirs.data.iter().filter(|_| has_been_here);
            Ok(dirs.filter_map(|dir| lock::share(dir)).collect())
        };
        take().map_err(|why| self.refusal(why))
    }

    /// Fails if Flume is running on this channel.
    pub fn refuse_if_in_use(&self) -> Result<(), Failure> {
        self.test_locks().map_err(|it| self.refusal(it.into()))
    }

    /// Writes any receipt that is owed for what the log of `view` has taken, as after a crash.
    fn hand_back(&self, view: &LogView) -> Result<(), Failure> {
        let Some(mut held) = self.hold().map_err(|why| self.refusal(why))? else {
            return Ok(());
        };
        let taken = copy::already(view, &mut held.logs, &held.backlog.events)?;
        Ok(Receipts::new(&held.logs, &held.backlog).cover(taken)?)
    }

    fn copy(&self, mut held: Held, store: &mut Store) -> Result<(), Failure> {
        let (name, logs, backlog) = (&self.name, &mut held.logs, &held.backlog);
        let (events, dead) = (
            &backlog.events,
            store.views[self.index].state().dead.count(),
        );
        let mut taken = copy::already(&store.views[self.index], logs, events)?;
        let (count, dirs) = (events.len() - taken, &self.dirs.data);
        tracing::info!("channel {name:?} takes over {count} events from Flume in {dirs:?}");
        for doubt in &backlog.doubts {
            tracing::warn!("channel {name:?}, of Flume's events: {doubt}");
        }
        let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}, {eta} left");
        let bar = ProgressBar::new(count as u64).with_style(style.expect("a valid template"));
        let (mut copied, mut receipts) = (Ok(()), Receipts::new(logs, backlog));
        while taken < events.len() && copied.is_ok() {
            if taken - receipts.covered > events.len() / INTERIM_RECEIPTS {
                // If this fails, so does the last, which says so.
                let _ = receipts.cover(taken);
            }
            copied = copy::some(logs, &events[taken..], store, self.index).map(|more| {
                taken += more;
                bar.inc(more as u64);
            });
        }
        bar.finish_and_clear();
        let damaged = store.views[self.index].state().dead.count() - dead;
        if damaged > 0 {
            tracing::error!(
                "channel {name:?}: {damaged} of Flume's events are damaged, and are now dead letters; \
                 `flume-wal dump --dead-letters` shows them"
            );
        }
        // After the commits: a crash before it leaves events that our log knows it has.
        if let Err(error) = receipts.cover(taken) {
            tracing::warn!(
                "channel {name:?}: {error}. Flume would deliver those events again; \
                 before it is started, mend that and run `flume-wal handback`"
            );
        }
        copied
    }

    /// Locks and reads what Flume has left, unless that is nothing new.
    fn hold(&self) -> Result<Option<Held>, Failure> {
        self.test_locks()?;
        if self.untaken()?.is_none() {
            return Ok(None);
        }
        lock::test(&self.dirs.checkpoint)?;
        let dirs = self.dirs.data.iter().chain([&self.dirs.checkpoint]);
        let locks: Result<Vec<_>, _> = dirs.filter_map(|it| lock::hold(it).transpose()).collect();
        let (_locks, Some(mut logs)) = (locks?, self.untaken()?) else {
            return Ok(None);
        };
        let backlog = self.replay(&mut logs)?;
        Ok(Some(Held {
            logs,
            backlog,
            _locks,
        }))
    }

    fn untaken(&self) -> Result<Option<Logs>, Failure> {
        let mut logs = Logs::list(&self.dirs.data)?;
        Ok((logs.has_any()? && !receipt::is_last(&mut logs)?).then_some(logs))
    }

    fn replay(&self, logs: &mut Logs) -> Result<Backlog, Failure> {
        let backlog = replay::replay(logs, &self.dirs.checkpoint)?;
        match self.rival.as_ref().filter(|_| !backlog.events.is_empty()) {
            Some(rival) => Err(format!(
                "the events in {:?} may as well be those of channel {rival:?}; give each channel \
                 its own `dataDirs`",
                self.dirs.data
            )
            .into()),
            None => Ok(backlog),
        }
    }

    fn test_locks(&self) -> Result<(), InUse> {
        self.dirs.data.iter().try_for_each(|dir| lock::test(dir))
    }

    fn refusal(&self, why: Failure) -> Failure {
        let remedy = match why.downcast_ref() {
            Some(wal::Error::Io { .. }) => "; run the agent as Flume's user",
            _ if why.is::<wal::Refusal>() => {
                "; make room there, and start again, which goes on from here. \
                 Or return to Flume with `flume-wal handback`"
            }
            _ => "",
        };
        let name = &self.name;
        format!("channel {name:?} cannot take over from Flume: {why}{remedy}").into()
    }
}
