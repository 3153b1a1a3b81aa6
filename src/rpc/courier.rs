//! Delivers batches without a channel behind it, to one of several receivers: Flume's RPC client.

use std::time::{Duration, Instant};

use super::{AVRO, Protocol, SHARED, Sender, SessionId, Target, Token};
use crate::channel::{Failure, Outcome};
use crate::config::{Declaration, Invalid, Property, Settings, Value, choices};
use crate::declarations;
use crate::event::Batch;
use crate::stream::{Host, Port};

const HOSTS: Property<Vec<String>> = Property::new(
    "hosts",
    "Names for the receivers, each with a key `hosts.NAME`.",
);
const KIND: Property<Kind> = Property::new("client.type", "").default("default");
const MAX_ATTEMPTS: Property<usize> = Property::new("max-attempts", "");
const SELECTOR: Property<Selector> = Property::new("host-selector", "").default("round_robin");

const PROPERTIES: &[Declaration] = declarations![
    [
        HOSTS.declaration,
        KIND.declaration,
        MAX_ATTEMPTS.declaration,
        SELECTOR.declaration,
        Declaration::unused("hosts.*", ""),
        Declaration::unused("protocol", ""),
        Declaration::unused("backoff", ""),
        Declaration::unused("maxBackoff", ""),
    ],
    AVRO,
    SHARED,
];

const MAX_CALL_EVENTS: u64 = 5000;

/// Between the tries of a receiver that is there, but did not take a call.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Default,
    Failover,
    LoadBalance,
    Thrift,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Selector {
    RoundRobin,
    Random,
}

choices! {
    Kind { Default: "default", Failover: "default_failover", LoadBalance: "default_loadbalance", Thrift: "thrift" }
    Selector { RoundRobin: "round_robin", Random: "random" }
}

/// `host:port`.
struct Address(String, u16);

/// Sends one call at a time, and waits for it.
pub struct Courier {
    /// Those that have not failed. The first is next.
    receivers: Vec<(Sender, Option<SessionId>)>,
    /// How the next is chosen, if not by staying with one that works.
    balancing: Option<Selector>,
    /// How many more receivers may fail.
    spare_failures: usize,
    /// Events that are known to be stored.
    pub delivered: u64,
    /// Events that were sent again without knowing.
    pub possible_repeats: u64,
}

impl Value for Address {
    fn parse(text: &str) -> Result<Self, String> {
        let (host, port) = text.rsplit_once(':').ok_or("a host, a colon and a port")?;
        Ok(Address(Host::parse(host)?.0, Port::parse(port)?.0))
    }
}

impl Courier {
    /// Reads the properties of Flume's RPC client. `named` stands in for its `hosts`.
    pub fn read(settings: &Settings, named: Option<(String, u16)>) -> Result<Courier, Invalid> {
        settings.check_keys(PROPERTIES);
        let kind = settings.get(&KIND);
        let mut addresses = match named.filter(|_| !settings.has(&HOSTS.declaration)) {
            Some((host, port)) => vec![Address(host, port)],
            None => listed(settings)?,
        };
        if matches!(kind, Kind::Default | Kind::Thrift) {
            addresses.truncate(1);
        }
        let protocol = match kind {
            #[cfg(feature = "thrift")]
            Kind::Thrift => Protocol::Thrift(settings.get(&super::ENCODING)),
            #[cfg(not(feature = "thrift"))]
            Kind::Thrift => {
                let (key, remedy) = (KIND.declaration.name, "build it with the feature `thrift`");
                return Err(settings.error(key, "this flume-wal has no Thrift", remedy));
            }
            _ => Protocol::Avro,
        };
        let receiver = |Address(host, port): &Address| {
            Ok((
                Sender::new(Target::read(settings, protocol, host, *port)?),
                None,
            ))
        };
        let attempts = settings.optional(&MAX_ATTEMPTS).unwrap_or(usize::MAX);
        Ok(Courier {
            receivers: addresses.iter().map(receiver).collect::<Result<_, _>>()?,
            balancing: (kind == Kind::LoadBalance).then(|| settings.get(&SELECTOR)),
            spare_failures: attempts.clamp(1, addresses.len()) - 1,
            delivered: 0,
            possible_repeats: 0,
        })
    }

    /// Returns once all of `batch` is stored. A receiver that fails is not used again.
    pub fn deliver(&mut self, batch: &Batch) -> Result<(), Failure> {
        let first = self.delivered;
        // With nothing at all to send, a receiver that is not there is still worth knowing of.
        let mut is_due = first == 0 || !batch.is_empty();
        while is_due {
            let mut in_doubt = 0;
            let sent = self.insist(batch, (self.delivered - first) as usize, &mut in_doubt);
            is_due = sent.is_err() || self.delivered - first < batch.len() as u64;
            match (sent, self.balancing) {
                (Err(failure), _) => {
                    self.spare_failures = self.spare_failures.checked_sub(1).ok_or(failure)?;
                    self.possible_repeats += in_doubt;
                    self.receivers.remove(0);
                }
                (Ok(()), Some(Selector::RoundRobin)) => self.receivers.rotate_left(1),
                (Ok(()), Some(Selector::Random)) => fastrand::shuffle(&mut self.receivers),
                (Ok(()), None) => {}
            }
        }
        Ok(())
    }

    /// Has the first receiver store one call of the events from `start` on. One that is known not
    /// to be stored is sent again, until `request-timeout` has passed.
    fn insist(&mut self, batch: &Batch, start: usize, in_doubt: &mut u64) -> Result<(), Failure> {
        let (sender, last_session) = &mut self.receivers[0];
        let end = Instant::now() + sender.target().request_timeout;
        loop {
            let limits = sender.connect(|new| Ok(last_session.replace(new)))?;
            let most = limits.events.min(MAX_CALL_EVENTS) as usize;
            let next = batch.slice(start..batch.len().min(start + most));
            let parcels = sender.pack([(0, &next)].into_iter(), limits);
            let Some(parcel) = parcels.into_iter().next() else {
                return Ok(());
            };
            if let Some(why) = sender.refusal(&parcel, limits) {
                return Err(why.into());
            }
            let (events, token) = (parcel.numbers.count(), sender.number(parcel));
            sender.release();
            if let Err(failure) = sender.confirm() {
                match ask(sender, token, end) {
                    Outcome::Done => {}
                    Outcome::NotDone if Instant::now() < end => {
                        std::thread::sleep(PAUSE);
                        continue;
                    }
                    outcome => {
                        *in_doubt = events * u64::from(outcome == Outcome::Unknown);
                        return Err(failure);
                    }
                }
            }
            self.delivered += events;
            return Ok(());
        }
    }
}

/// What became of a call. A receiver that is restarting is waited for until `end`.
fn ask(sender: &mut Sender, token: Token, end: Instant) -> Outcome {
    loop {
        match sender.resolve(token) {
            Ok(outcome) => return outcome,
            Err(_) if Instant::now() > end => return Outcome::Unknown,
            Err(_) => std::thread::sleep(PAUSE),
        }
    }
}

fn listed(settings: &Settings) -> Result<Vec<Address>, Invalid> {
    let mut all = settings.each(&Property::<Address>::new("hosts.*", ""));
    let find = |name: String| {
        all.remove(&name).unwrap_or_else(|| {
            let remedy = format!("add `hosts.{name} = HOST:PORT`");
            Err(settings.error("hosts", format!("`{name}` has no address"), remedy))
        })
    };
    settings.require(&HOSTS)?.into_iter().map(find).collect()
}
