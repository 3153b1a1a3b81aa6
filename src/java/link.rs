//! A class with its properties, and the line to one instance of it in the JVM.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::message::{Kind, Message};
use super::{Java, Jvm};
use crate::avro::{put_bytes, put_map};
use crate::channel::Failure;
use crate::config::Settings;

/// How long an instance gets to stop. One that does not would hold its port or its files, so the
/// JVM is ended for it.
const STOP: Duration = Duration::from_secs(10);

/// A shorter value is no secret that is worth garbling a message for.
const MIN_SECRET_BYTES: usize = 4;

/// A Java class that can be made a component.
pub struct Class {
    java: Java,
    name: String,
    opening: Message,
    secrets: Vec<String>,
    /// Kept, so that a class that keeps failing to open does not cost a JVM for each try.
    jvm: Option<Arc<Jvm>>,
}

/// An open instance. Dropping this stops it.
pub struct Link {
    jvm: Arc<Jvm>,
    id: u32,
    messages: Receiver<Message>,
    is_closed: bool,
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
        }
    }

    /// Makes and configures an instance. What `how` means is up to the role.
    pub(super) fn open(&mut self, how: u32) -> Result<Link, Failure> {
        let jvm = self.jvm.insert(self.java.jvm()?).clone();
        let (id, messages) = jvm.enrol();
        let mut link = Link {
            jvm,
            id,
            messages,
            is_closed: false,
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

    /// `text` from an instance, with the class's name and without the secrets of its properties.
    pub(super) fn says(&self, text: &str) -> String {
        let hide = |text: String, secret: &String| text.replace(secret, "(hidden)");
        let text = self.secrets.iter().fold(text.to_owned(), hide);
        format!("{}: {text}", self.name)
    }
}

impl Link {
    pub fn send(&self, message: &Message) {
        self.jvm.send(self.id, message);
    }

    /// Waits for a message. The JVM watches the instance, and is itself watched, so this ends.
    pub fn next(&mut self) -> Result<Message, Failure> {
        loop {
            match self.next_within(Duration::MAX)? {
                Some(message) if message.kind == Kind::Close => {
                    return Err("the JVM is exiting".into());
                }
                Some(message) => return Ok(message),
                None => {}
            }
        }
    }

    /// The next message, if one comes in time. It fails if the JVM has ended.
    pub fn next_within(&mut self, limit: Duration) -> Result<Option<Message>, Failure> {
        match self.messages.recv_timeout(limit) {
            Ok(message) => {
                self.is_closed |= message.kind == Kind::Close;
                Ok(Some(message))
            }
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(self.jvm.end().into()),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.send(&Message::new(Kind::Close, 1));
        let deadline = Instant::now() + STOP;
        while !self.is_closed {
            match self.next_within(deadline.saturating_duration_since(Instant::now())) {
                Ok(Some(_)) => {}
                Ok(None) => {
                    tracing::warn!("a Java component does not stop, so the JVM is ended");
                    self.jvm.stop();
                    self.messages.iter().for_each(drop);
                }
                Err(_) => break,
            }
        }
        self.jvm.forget(self.id);
    }
}
