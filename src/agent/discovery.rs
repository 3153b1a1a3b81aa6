//! Finds the stores of this user's agents: those in the usual places, and any that is open.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::home::{Home, state_folder, unit_directory};

/// What systemd makes of `StateDirectory=flume-wal`. A shell is not told of it.
const SERVICE_DIRECTORY: &str = "/var/lib/flume-wal";

/// The stores that can be found without being named.
pub fn discover() -> Vec<Home> {
    let parents = state_folder().into_iter().chain([SERVICE_DIRECTORY.into()]);
    let usual = parents.flat_map(|parent| entries(&parent).chain([parent]));
    let open = entries(Path::new("/proc")).filter(|process| is_own_agent(process));
    let roots = usual
        .chain(unit_directory())
        .chain(open.flat_map(|agent| locked_by(&agent)));
    let stores = roots.filter(|root| root.join("manifest").is_file());
    let stores = BTreeSet::from_iter(stores.filter_map(|root| root.canonicalize().ok()));
    stores.iter().map(|root| Home::at(root)).collect()
}

/// One user can have agents in several homes, as in tests and containers. Only this home's count,
/// and those of systemd's units.
fn is_own_agent(process: &Path) -> bool {
    let words = |file| fs::read(process.join(file)).unwrap_or_default();
    let is_own = process
        .metadata()
        .is_ok_and(|own| own.uid() == rustix::process::geteuid().as_raw());
    if !is_own
        || !matches!(
            words("cmdline").split(|&byte| byte == 0).nth(1),
            Some(b"agent" | b"node")
        )
    {
        return false;
    }
    let environment = words("environ");
    let variable = |name: &[u8]| {
        environment
            .split(|&byte| byte == 0)
            .find_map(|pair| pair.strip_prefix(name))
    };
    let home = std::env::var_os("HOME");
    variable(b"HOME=") == home.as_ref().map(|home| home.as_encoded_bytes())
        || (variable(b"HOME=").is_none() && variable(b"INVOCATION_ID=").is_some())
}

/// The directories whose lock files `process` has open.
fn locked_by(process: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let files = entries(&process.join("fd")).filter_map(|link| link.read_link().ok());
    files
        .filter(|file| file.ends_with("lock"))
        .filter_map(|lock| Some(lock.parent()?.to_owned()))
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}
