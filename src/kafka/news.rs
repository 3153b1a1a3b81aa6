//! Listens to what librdkafka says on the side, so that a failure can name its cause.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rdkafka::client::ClientContext;
use rdkafka::config::RDKafkaLogLevel as Level;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::channel::{Failure, Fault};
use crate::text::printable;

/// What one client has said. It hears only while the client is polled.
#[derive(Default)]
pub struct News {
    count: AtomicU64,
    heard: Mutex<Heard>,
}

#[derive(Default)]
struct Heard {
    /// Why a connection last failed.
    cause: Option<String>,
    /// Why no ticket could be had, which explains what fails after it.
    of_login: Option<String>,
    is_denied: bool,
    /// A refusal of a request that librdkafka made by itself, which ours then waits behind.
    refusal: Option<Code>,
    are_all_down: bool,
    is_disturbed: bool,
}

/// A request that failed.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Trouble {
    pub code: Code,
    fault: Fault,
    text: String,
}

/// The code of any error.
pub fn code(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}

impl News {
    /// Calls `poll`, which serves one event at most, until it finds none.
    pub fn catch_up(&self, poll: impl Fn()) {
        let mut before = None;
        while before.replace(self.count()) != Some(self.count()) {
            poll();
        }
    }

    /// Notes an event that somebody else has served.
    pub fn tick(&self) {
        self.count.fetch_add(1, Relaxed);
    }

    /// How many events were served.
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Forgets the troubles so far.
    pub fn clear(&self) {
        *self.heard.lock() = Heard::default();
    }

    /// Whether it is no use waiting long: there was a refusal, or no broker could be reached.
    pub fn is_hopeless(&self) -> bool {
        let heard = self.heard.lock();
        heard.are_all_down || heard.refusal.is_some()
    }

    /// Whether a connection was lost or a request timed out, so that one may have been sent twice.
    pub fn is_disturbed(&self) -> bool {
        self.heard.lock().is_disturbed
    }

    /// Says that Kafka would not do `what`, and why.
    pub fn trouble(&self, what: &str, code: Code) -> Trouble {
        let heard = self.heard.lock();
        let code = heard.refusal.filter(|_| is_silence(code)).unwrap_or(code);
        let cause = heard.of_login.as_ref().or(heard.cause.as_ref());
        let (fault, why) = match (code, cause) {
            (
                Code::TopicAuthorizationFailed
                | Code::GroupAuthorizationFailed
                | Code::ClusterAuthorizationFailed
                | Code::TransactionalIdAuthorizationFailed,
                _,
            ) => (Fault::Denied, code.to_string()),
            (_, Some(cause)) if is_silence(code) && heard.is_denied => {
                (Fault::Denied, cause.clone())
            }
            (_, Some(cause)) if is_silence(code) => (Fault::Unreachable, cause.clone()),
            _ if is_silence(code) => (Fault::Silent, "no answer came in time".into()),
            _ => (Fault::Other, code.to_string()),
        };
        let text = format!("Kafka does not {what}: {why}");
        Trouble { code, fault, text }
    }
}

/// Whether no answer came.
pub fn is_silence(code: Code) -> bool {
    matches!(
        code,
        Code::OperationTimedOut
            | Code::TimedOutQueue
            | Code::MessageTimedOut
            | Code::BrokerTransportFailure
            | Code::AllBrokersDown
            | Code::WaitingForCoordinator
            | Code::PurgeQueue
            | Code::PurgeInflight
    )
}

impl Trouble {
    /// Whether nothing tells why no answer came.
    pub fn is_unexplained(&self) -> bool {
        self.fault == Fault::Silent
    }

    /// Adds what to do about it.
    pub fn advise(mut self, remedy: impl std::fmt::Display) -> Trouble {
        self.text = format!("{}. {remedy}", self.text);
        self
    }

    /// This, as what a sink or a source fails with.
    pub fn failure(self) -> Failure {
        self.fault.because(self.text)
    }
}

impl ClientContext for News {
    fn log(&self, level: Level, facility: &str, message: &str) {
        self.tick();
        // The name of the thread comes first.
        let message = message.split_once("]: ").map_or(message, |(_, rest)| rest);
        let mut heard = self.heard.lock();
        match (facility, level) {
            ("FAIL" | "REQTMOUT", _) => {
                heard.is_disturbed = true;
                heard.cause = Some(message.to_owned());
            }
            ("SASLREFRESH", Level::Error) => heard.of_login = Some(message.to_owned()),
            _ => {}
        }
        tracing::debug!("librdkafka: {facility} {}", printable(message.as_bytes()));
    }

    fn error(&self, error: KafkaError, _: &str) {
        self.tick();
        let mut heard = self.heard.lock();
        match code(&error) {
            Code::AllBrokersDown => heard.are_all_down = true,
            code @ Code::GroupAuthorizationFailed => heard.refusal = Some(code),
            Code::Authentication | Code::SSL => heard.is_denied = true,
            _ => {}
        }
    }
}

impl ConsumerContext for News {}
