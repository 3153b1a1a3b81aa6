//! Keeps the table true to the directories.
//!
//! [`scan`] picks paths, and [`track`] observes each and then reconciles: it has directories
//! [searched](search), new files [admitted](admit), and the rest marked as [`vanished`].

mod admit;
mod deleted;
mod scan;
mod search;
mod track;
mod unmatched;
mod vanished;

pub use admit::NewFile;
pub use track::Observed;
