//! The headers that name a message's sender, and the lookups that they need.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SetOnce};
use tokio::time::{Instant, timeout_at};

use crate::config::{Property, Settings};
use crate::source::net::{host_name, ip_text};

pub const IP_HEADER: Property<String> =
    Property::new("clientIPHeader", "A header for the sender's IP address.");
pub const NAME_HEADER: Property<String> = Property::new(
    "clientHostnameHeader",
    "A header for the sender's host name, or its address where no name is found in time.",
);

/// How long messages wait for a name. The lookup goes on, for later ones.
const PATIENCE: Duration = Duration::from_millis(250);
/// Each lookup takes a thread.
const MAX_LOOKUPS: usize = 16;
const MAX_NAMES: usize = 10_000;
const NAMES_LAST: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Senders {
    ip_header: Option<String>,
    name_header: Option<String>,
    names: Arc<Mutex<HashMap<IpAddr, Name>>>,
    lookups: Arc<Semaphore>,
}

#[derive(Clone)]
struct Name {
    asked: Instant,
    found: Arc<SetOnce<String>>,
}

impl Senders {
    pub fn read(settings: &Settings) -> Senders {
        Senders {
            ip_header: settings.optional(&IP_HEADER),
            name_header: settings.optional(&NAME_HEADER),
            names: Arc::default(),
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
        }
    }

    /// The headers for what comes from `ip`.
    pub async fn headers(&self, ip: IpAddr) -> Vec<(&str, String)> {
        let mut headers = Vec::new();
        if let Some(header) = &self.ip_header {
            headers.push((header.as_str(), ip_text(ip)));
        }
        if let Some(header) = &self.name_header {
            let name = self.name(ip.to_canonical()).await;
            headers.push((header, name.unwrap_or_else(|| ip_text(ip))));
        }
        headers
    }

    async fn name(&self, ip: IpAddr) -> Option<String> {
        let known = self.names.lock().get(&ip).cloned();
        let last = known.as_ref().and_then(|name| name.found.get().cloned());
        let is_fresh = |name: &Name| name.asked.elapsed() < NAMES_LAST;
        if last.is_some() && known.as_ref().is_some_and(is_fresh) {
            return last;
        }
        let Some(name) = known.filter(is_fresh).or_else(|| self.ask(ip)) else {
            return last;
        };
        let deadline = name.asked + PATIENCE;
        if Instant::now() < deadline {
            let _ = timeout_at(deadline, name.found.wait()).await;
        }
        name.found.get().cloned().or(last)
    }

    /// Starts a lookup, unless too many hang.
    fn ask(&self, ip: IpAddr) -> Option<Name> {
        let permit = self.lookups.clone().try_acquire_owned().ok()?;
        let name = Name {
            asked: Instant::now(),
            found: Arc::default(),
        };
        let found = name.found.clone();
        tokio::task::spawn_blocking(move || {
            let _ = found.set(host_name(ip));
            drop(permit);
        });
        let mut names = self.names.lock();
        if names.len() >= MAX_NAMES {
            names.clear();
        }
        names.insert(ip, name.clone());
        Some(name)
    }
}
