//! Writes the channels' checkpoints, off the commit path.

use std::path::PathBuf;
use std::time::Duration;

use wal::disk::{Disk, OsDisk};
use wal::{LogView, Place, checkpoint};

use crate::channel::{Channel, ChannelSettings, Counter, Meter, Signal};
use crate::retry::Throttle;

/// The checkpoint of one channel.
pub struct Checkpoint {
    view: LogView,
    meter: Meter,
    dir: PathBuf,
    interval_ms: u64,
    on_close: bool,
    due_ms: u64,
    saved: Option<Place>,
    throttle: Throttle,
}

impl Checkpoint {
    pub fn new(channel: &Channel, dir: PathBuf, settings: &ChannelSettings) -> Checkpoint {
        Checkpoint {
            view: channel.view().clone(),
            meter: channel.meter().clone(),
            dir,
            interval_ms: settings.checkpoint_interval_ms,
            on_close: settings.checkpoint_on_close,
            due_ms: OsDisk
                .ticks_ms()
                .saturating_add(settings.checkpoint_interval_ms),
            saved: None,
            throttle: Throttle::default(),
        }
    }

    fn save_if_changed(&mut self) {
        let place = self.view.state().place;
        if place != self.saved {
            let saved = checkpoint::save(&self.dir, checkpoint::capture(&self.view));
            self.meter
                .add(Counter::CheckpointWriteErrorCount, saved.is_err().into());
            match saved {
                Ok(()) => self.saved = place,
                Err(error) if self.throttle.allows(OsDisk.ticks_ms()) => {
                    tracing::warn!(
                        "{error}. No event is at risk: a start then reads the log's own snapshot"
                    );
                }
                Err(_) => {}
            }
        }
        self.due_ms = OsDisk.ticks_ms().saturating_add(self.interval_ms);
    }
}

/// Keeps the checkpoints current until `signal` is stopped, and then writes the last ones.
pub fn keep(mut checkpoints: Vec<Checkpoint>, signal: &Signal) {
    while let Some(next) = checkpoints
        .iter_mut()
        .min_by_key(|c| c.due_ms)
        .filter(|_| !signal.is_stopped())
    {
        match next.due_ms.saturating_sub(OsDisk.ticks_ms()) {
            0 => next.save_if_changed(),
            left_ms => signal.wait(Some(Duration::from_millis(left_ms))),
        }
    }
    checkpoints
        .iter_mut()
        .filter(|c| c.on_close)
        .for_each(Checkpoint::save_if_changed);
}
