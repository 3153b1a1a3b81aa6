//! The machine that the agent runs on: its names, as Java finds them, its limits and its environment.
//!
//! A name is looked up at its first use, as checking a configuration touches no network.

use std::ffi::{CStr, OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

static NAME: LazyLock<String> = LazyLock::new(|| dns_lookup::get_hostname().unwrap_or_default());

static ADDRESS: LazyLock<Option<IpAddr>> = LazyLock::new(|| {
    // Java prefers IPv4.
    let found = dns_lookup::lookup_host(name())
        .map_err(io::Error::from)
        .and_then(|addresses| {
            let first = addresses.min_by_key(IpAddr::is_ipv6);
            first.ok_or(io::ErrorKind::NotFound.into())
        });
    let found = found.inspect_err(|error| {
        let name = name();
        tracing::warn!(
            "this machine's name does not resolve ({error}), so {name:?} stands for its address"
        );
    });
    found.ok()
});

/// What `hostname` prints.
pub fn name() -> &'static str {
    &NAME
}

/// The address that the name resolves to, or else the name.
pub fn address() -> &'static str {
    static TEXT: LazyLock<Option<String>> = LazyLock::new(|| ADDRESS.map(|at| at.to_string()));
    TEXT.as_deref().unwrap_or(name())
}

/// The name of that address, or else the address.
pub fn canonical_name() -> &'static str {
    static TEXT: LazyLock<Option<String>> =
        LazyLock::new(|| ADDRESS.and_then(|at| dns_lookup::lookup_addr(&at).ok()));
    TEXT.as_deref().unwrap_or(address())
}

/// How many files the process may have open. The first call raises that to the most it may ask for.
pub fn descriptors() -> usize {
    static ALLOWED: LazyLock<usize> = LazyLock::new(|| {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = maximum;
        // If this fails, the lower limit holds.
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        usize::try_from(allowed).unwrap_or(usize::MAX)
    });
    *ALLOWED
}

/// Has threads share as many heaps as there are cores, up to eight. By default glibc gives nearly
/// each thread its own, and as reloads replace the threads, each heap comes to keep megabytes.
pub fn share_heaps() {
    #[cfg(target_env = "gnu")]
    if variable("MALLOC_ARENA_MAX").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // SAFETY: it takes two integers, and locks what it changes.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, cores.clamp(2, 8) as i32) };
    }
}

/// The environment's variable `name`, unless it is empty.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// `path` from the working directory, or as it is if that is gone.
pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// The home that the user database gives this user, whatever `HOME` says.
pub fn listed_home() -> Option<PathBuf> {
    let (mut entry, mut found) = (MaybeUninit::uninit(), std::ptr::null_mut());
    let (user, mut text) = (rustix::process::geteuid().as_raw(), [0; 4096]);
    // SAFETY: each pointer is to a live value of its type, and the length is that of `text`. If
    // `found` is set, it is `entry`, which is then filled, with strings that end within `text`.
    let home = unsafe {
        libc::getpwuid_r(
            user,
            entry.as_mut_ptr(),
            text.as_mut_ptr(),
            text.len(),
            &mut found,
        );
        CStr::from_ptr(found.as_ref()?.pw_dir.as_ref()?)
    };
    Some(OsStr::from_bytes(home.to_bytes()).into())
}
