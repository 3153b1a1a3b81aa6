//! TAILDIR, spooldir and exec, against what happens in real log directories.

mod directories;
mod exec;
mod follower;
mod identity;
mod kills;
mod lines;
mod model;
mod positions;
mod rotation;
mod site;
mod spooldir;
mod unmatched;
mod volumes;
