//! Interceptors, which change, drop or reject a source's events before they are stored.

mod fixed;
mod timestamp;

use crate::config::Component;
use crate::event::{Batch, Column, Values};

/// The built-in types.
pub const TYPES: &[Component<Box<dyn Interceptor>>] = &[fixed::STATIC, timestamp::TIMESTAMP];

/// One step between a source and its selector.
pub trait Interceptor: Send + Sync {
    /// Gives the events that go on. It cannot fail: events that it cannot handle go into
    /// `rejected` with the reason, and become dead letters.
    fn intercept(&self, batch: Batch, rejected: &mut Vec<(Batch, String)>) -> Batch;
}

/// Sets a header to one value, on all events or, with `preserve`, on those that lack it.
fn set_header(mut batch: Batch, name: &str, value: &str, preserve: bool) -> Batch {
    let column = match batch.header(name).filter(|_| preserve) {
        None => value.into(),
        Some(Column::Same(_)) => return batch,
        Some(old) => {
            Values::from_iter((0..batch.len()).map(|at| old.get(at).or(Some(value)))).into()
        }
    };
    batch.set_header(name, column);
    batch
}
