//! Sinks, one file or folder for each type. The channel drives them; see [`Sink`].

mod file_roll;
mod logger;
mod null;
pub mod processors;
mod serializer;

use crate::config::Component;

pub use crate::channel::{
    Appetite, Events, Failure, Guarantee, OpenClaim, Outcome, Progress, Sink, Stage,
};

/// The built-in types.
pub const TYPES: &[Component<Box<dyn Sink>>] = &[file_roll::FILE_ROLL, logger::LOGGER, null::NULL];
