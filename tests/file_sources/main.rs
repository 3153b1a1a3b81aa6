//! TAILDIR, spooldir and exec, against what happens in real log directories.

mod compressed;
mod copytruncate;
mod directories;
mod exec;
mod follower;
mod identity;
mod killed;
mod kills;
mod lines;
mod model;
mod moved;
mod positions;
mod rewrites;
mod rotation;
mod site;
mod spooldir;
mod unmatched;
mod volumes;
