//! Sources, one file or folder for each type, and the [`Intake`] that they hand their events to.

mod intake;
mod seq;

use std::collections::BTreeMap;

use crate::config::Component;

pub use crate::channel::{Failure as SourceError, Guarantee, Receipt, Signal, Stopped};
pub use intake::{Intake, Put};

/// The built-in types.
pub const TYPES: &[Component<Box<dyn Source>>] = &[seq::SEQ];

/// What a source has stored, by key.
pub type Saved = BTreeMap<String, Vec<u8>>;

/// Brings events into the agent.
pub trait Source: Send {
    /// What it can promise.
    fn guarantee(&self) -> Guarantee;

    /// Puts events into `intake`, on a thread of its own, from where [`Intake::saved`] says.
    ///
    /// It returns when it is stopped or, if [draining](Intake::draining), when it has put all that
    /// is there now. After a failure it is called again, once all that it has put is durable.
    fn run(&mut self, intake: &Intake) -> Result<(), SourceError>;
}
