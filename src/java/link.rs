//! A class with its properties, and the line to one instance of it in a JVM.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use super::message::{Kind, Message};
use super::{ClassPath, Java, Jvm};
use crate::avro::{put_bytes, put_map};
use crate::channel::Failure;
use crate::config::Settings;
use crate::event::now_ms;
use crate::retry::Throttle;
use crate::text::printable;

/// A shorter value is no secret that is worth garbling a message for.
const MIN_SECRET_BYTES: usize = 4;

/// How much of an exception's text is shown.
const SHOWN_CHARS: usize = 1000;

/// A Java class that can be made a component.
pub struct Class {
    pub(super) java: Java,
    name: String,
    opening: Message,
    secrets: Vec<String>,
    /// Kept, so that a class that keeps failing to open does not cost a JVM for each try.
    jvm: Option<Arc<Jvm>>,
    /// Set once it has ended a JVM, so that it does not do that to others again.
    is_alone: Arc<AtomicBool>,
    details: Throttle,
}

/// An open instance. Dropping this stops it.
pub struct Link {
    jvm: Arc<Jvm>,
    id: u32,
    messages: Receiver<Message>,
    name: String,
    is_alone: Arc<AtomicBool>,
    /// Whether it stopped without an exception, once it has.
    stopped: Option<bool>,
}

impl Class {
    pub(super) fn new(java: &Java, role: &str, name: &str, class: &str, own: &Settings) -> Class {
        let mut opening = Message::new(Kind::Open, 0);
        opening.text = format!("{role} {class} {name}");
        let properties = own.entries().map(|(key, entry)| (key, &entry.value));
        put_map(own.entries().count(), properties, &mut opening.events);
        put_bytes(b"", &mut opening.events);
        let secrets = own.entries().filter(|(key, entry)| {
            !key.ends_with("type") && entry.is_secret() && entry.value.len() >= MIN_SECRET_BYTES
        });
        Class {
            java: java.clone(),
            name: class.to_owned(),
            opening,
            secrets: secrets.map(|(_, entry)| entry.value.clone()).collect(),
            jvm: None,
            is_alone: Arc::default(),
            details: Throttle::default(),
        }
    }

    /// Makes and configures an instance. What `how` means is up to the role.
    pub(super) fn open(&mut self, how: u32) -> Result<Link, Failure> {
        let class_path = ClassPath::new(&self.java.options);
        let jvm = match self.jvm.take().filter(|jvm| jvm.serves(&class_path)) {
            Some(jvm) => jvm,
            None if self.is_alone.load(Ordering::Relaxed) => {
                Jvm::start(&self.java.options, class_path)?
            }
            None => self.java.shared_jvm(class_path)?,
        };
        let (id, messages) = self.jvm.insert(jvm.clone()).enrol();
        let mut link = Link {
            jvm,
            id,
            messages,
            name: self.name.clone(),
            is_alone: self.is_alone.clone(),
            stopped: None,
        };
        self.opening.number = how;
        link.send(&self.opening);
        let answer = link.next()?;
        if answer.kind != Kind::Done {
            return Err(self
                .says(&format!("it cannot start: {}", answer.text))
                .into());
        }
        Ok(link)
    }

    /// The next instance gets a new JVM, which it shares with no other.
    pub(super) fn leave_jvm(&mut self) {
        self.is_alone.store(true, Ordering::Relaxed);
        self.jvm = None;
    }

    /// The first line of `text` from an instance, with the class's name and without the secrets of
    /// its properties. The rest may quote an event, so it goes to the log alone.
    pub(super) fn says(&mut self, text: &str) -> String {
        let show = |text: &str| {
            let hide = |text: String, secret: &String| text.replace(secret, "(hidden)");
            let text = self.secrets.iter().fold(text.to_owned(), hide);
            format!(
                "{}: {}",
                self.name,
                String::from_iter(text.chars().take(SHOWN_CHARS))
            )
        };
        let (first, details) = text.split_once('\n').unwrap_or((text, ""));
        if !details.is_empty() && self.details.allows(now_ms()) {
            tracing::warn!("{}", printable(show(details).as_bytes()));
        }
        show(first)
    }
}

impl Link {
    pub fn send(&self, message: &Message) {
        self.jvm.send(self.id, message);
    }

    /// Waits for a message. The JVM watches the instance, and is itself watched, so this ends.
    pub fn next(&mut self) -> Result<Message, Failure> {
        let message = self.next_within(Duration::MAX)?;
        let message = message.filter(|message| message.kind != Kind::Close);
        message.ok_or_else(|| self.outlive_jvm())
    }

    /// The next message, if one comes in time. It fails if the JVM has ended.
    pub fn next_within(&mut self, limit: Duration) -> Result<Option<Message>, Failure> {
        match self.messages.recv_timeout(limit) {
            Ok(message) => {
                if message.kind == Kind::Close {
                    self.stopped = Some(message.number == 0);
                }
                (self.is_alone).fetch_or(message.kind == Kind::Fatal, Ordering::Relaxed);
                Ok(Some(message))
            }
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(self.jvm.end().into()),
        }
    }

    /// Stops the instance, and tells whether its `stop` returned. The JVM exits over one that does
    /// not, which would hold its port or its files.
    pub fn stop(&mut self) -> bool {
        self.send(&Message::new(Kind::Close, 1));
        while self.stopped.is_none()
            && let Ok(Some(message)) = self.next_within(Duration::MAX)
        {
            if message.kind == Kind::Fatal {
                tracing::error!("{}: {}", self.name, printable(message.text.as_bytes()));
            }
        }
        self.stopped == Some(true)
    }

    /// An instance stops unasked only if its JVM exits. This waits for that, and says how it went.
    pub fn outlive_jvm(&self) -> Failure {
        self.messages.iter().for_each(drop);
        self.jvm.end().into()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop();
        self.jvm.forget(self.id);
    }
}
