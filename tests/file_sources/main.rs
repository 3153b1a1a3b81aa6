//! TAILDIR, spooldir and exec, against what happens in real log directories.

mod rotation;
mod site;
