//! The kinds of failure that have a remedy of their own.

use std::error::Error;
use std::io::{self, ErrorKind};

use serde::{Deserialize, Serialize};
use wal::Full;

use super::Failure;

/// What kind of failure a problem is. The order of the variants is the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// None of the others.
    Other,
    /// The destination is down, or refuses to serve for now.
    Unreachable,
    /// It does not answer in time.
    Silent,
    /// It does not let us in, or does not let us write.
    Denied,
    /// A disk has no space left.
    NoSpace,
    /// The channel has no room for another dead letter.
    DeadLetters,
    /// The channel holds its capacity of events.
    Capacity,
    /// Its log has reached `maxBytes`.
    MaxBytes,
    /// Its volume is down to `minimumRequiredSpace`.
    MinFree,
    /// Nothing fails for good: a source counts mishaps, such as requests that it refused.
    Mishaps,
}

#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Classed(Fault, Failure);

impl Fault {
    /// `why`, marked as a failure of this kind. It reads the same.
    pub fn because(self, why: impl Into<Failure>) -> Failure {
        Box::new(Classed(self, why.into()))
    }

    /// The kind of `error`: that of its first cause which is marked or is the system's.
    pub fn of(error: &(dyn Error + 'static)) -> Fault {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        let mut faults = causes.map(Fault::of_alone);
        faults
            .find(|&fault| fault != Fault::Other)
            .unwrap_or(Fault::Other)
    }

    fn of_alone(error: &(dyn Error + 'static)) -> Fault {
        use ErrorKind::*;
        if let Some(Classed(fault, _)) = error.downcast_ref() {
            return *fault;
        }
        if let Some(wal::Error::Full { full, .. }) = error.downcast_ref() {
            return (*full).into();
        }
        match error.downcast_ref().map(io::Error::kind) {
            Some(ConnectionRefused | ConnectionReset | ConnectionAborted | BrokenPipe)
            | Some(HostUnreachable | NetworkUnreachable | NetworkDown) => Fault::Unreachable,
            Some(TimedOut) => Fault::Silent,
            Some(PermissionDenied | ReadOnlyFilesystem) => Fault::Denied,
            Some(StorageFull | QuotaExceeded) => Fault::NoSpace,
            _ => Fault::Other,
        }
    }
}

impl From<Full> for Fault {
    fn from(full: Full) -> Fault {
        match full {
            Full::Bytes(_) => Fault::MaxBytes,
            Full::FreeSpace(_) => Fault::MinFree,
            Full::Disk => Fault::NoSpace,
        }
    }
}

#[cfg(test)]
mod tests {
    use wal::Context;

    use super::*;

    #[test]
    fn a_failure_is_classed_by_its_mark_or_by_the_systems_reason() {
        let denied = io::Result::<()>::Err(ErrorKind::PermissionDenied.into());
        let denied = denied.doing("write", "/a".as_ref()).unwrap_err();
        assert_eq!(Fault::of(&denied), Fault::Denied);
        let (text, marked) = (denied.to_string(), Fault::Silent.because(denied));
        assert_eq!(Fault::of(&*marked), Fault::Silent);
        assert_eq!(marked.to_string(), text);
        assert_eq!(Fault::of(&*Failure::from("timed out")), Fault::Other);
    }
}
