//! Selectors, which choose the channels of a source's events.
//!
//! A selector is built from the settings of its source, so its properties start with `selector.`.

mod load_balancing;
mod multiplexing;
mod replicating;

use crate::config::{Component, Property};
use crate::event::Batch;

pub use crate::channel::{Routed, Target};
pub use replicating::sole_channel;

/// The built-in types. The first is the default.
pub const TYPES: &[Component<Box<dyn Selector>>] = &[
    replicating::REPLICATING,
    multiplexing::MULTIPLEXING,
    load_balancing::LOAD_BALANCING,
];

/// The channels of a source. A [`Target`] is an index into them.
pub const CHANNELS: Property<Vec<String>> =
    Property::new("channels", "The source's channels, separated by blanks.");

/// Routes the events of one source.
pub trait Selector: Send + Sync {
    /// Adds the events of `batch` to `routed`.
    fn route(&self, batch: Batch, routed: &mut Vec<Routed>);

    /// Whether the source never waits for this channel, which then does not hold its position.
    fn is_always_optional(&self, _channel: usize) -> bool {
        false
    }
}
