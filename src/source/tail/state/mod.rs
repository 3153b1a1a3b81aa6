//! What the engine keeps in memory and commits. Nothing here touches a file.

mod open_files;
mod record;
mod schedule;
mod table;

pub use open_files::OpenFiles;
pub use record::{Cause, Id, Record, Role, Vanished, group_key};
pub use schedule::{Schedule, Slot};
pub use table::{Entry, Table, Wait, path_key};
