//! What an answer's status means for the events of a request.

use std::collections::BTreeMap;

use crate::config::{Invalid, Property, Settings};

pub const DEFAULT_ROLLBACK: Property<bool> = Property::new(
    "defaultRollback",
    "With false, a status that is not 2xx and has no rule makes a dead letter.",
)
.default("true");
pub const ROLLBACK: Property<bool> = Property::new(
    "rollback.*",
    "For a status such as `409` or a class such as `5XX`: true sends the event again, and false \
     makes it a dead letter unless the status is 2xx.",
);
pub const INCREMENT_METRICS: Property<bool> = Property::new(
    "incrementMetrics.*",
    "With true, a status whose `rollback` is false counts as delivered.",
);

/// These say that the request's content is at fault, so sending it again is no use.
const REFUSALS: [u16; 3] = [400, 413, 422];

/// These say nothing about the event, but come from a wrong password, a bad deploy or a busy
/// server. Only a rule for the very status gives up on them.
const PASSING: [u16; 7] = [401, 403, 404, 405, 407, 408, 429];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Delivered,
    Again,
    Never,
}

pub struct Policy {
    default_rollback: bool,
    rollback: Rules,
    counts: Rules,
}

/// By `404` or `4XX`.
struct Rules(BTreeMap<String, bool>);

impl Policy {
    pub fn read(settings: &Settings) -> Result<Policy, Invalid> {
        let (rollback, counts) = (
            Rules::read(settings, &ROLLBACK),
            Rules::read(settings, &INCREMENT_METRICS),
        );
        Ok(Policy {
            default_rollback: settings.get(&DEFAULT_ROLLBACK),
            rollback: rollback?,
            counts: counts?,
        })
    }

    pub fn fate(&self, status: u16) -> Fate {
        let is_success = status / 100 == 2;
        let rollback = match (self.rollback.exact(status), self.rollback.class(status)) {
            (Some(rollback), _) => rollback,
            _ if PASSING.contains(&status) => true,
            (_, Some(rollback)) => rollback,
            _ => self.default_rollback && !is_success && !REFUSALS.contains(&status),
        };
        let counts = || self.counts.exact(status).or(self.counts.class(status));
        if rollback {
            Fate::Again
        } else if is_success || counts() == Some(true) {
            Fate::Delivered
        } else {
            Fate::Never
        }
    }
}

/// Whether a server that answers so may have acted on the request.
pub fn may_have_arrived(status: u16) -> bool {
    !matches!(status, 301 | 307 | 308 | 400..=499 | 501 | 503)
}

impl Rules {
    fn read(settings: &Settings, property: &Property<bool>) -> Result<Rules, Invalid> {
        let mut rules = BTreeMap::new();
        for (written, value) in settings.each(property) {
            let code = written.to_ascii_uppercase();
            if !matches!(
                code.as_bytes(),
                [b'1'..=b'9', b'X', b'X'] | [b'1'..=b'9', b'0'..=b'9', b'0'..=b'9']
            ) {
                let key = property.declaration.name.replace('*', &written);
                let message = format!("`{written}` is not a status, so this line is ignored");
                settings.warn(
                    &key,
                    message,
                    "write one such as `409`, or a class such as `5XX`",
                );
            }
            rules.insert(code, value?);
        }
        Ok(Rules(rules))
    }

    fn exact(&self, status: u16) -> Option<bool> {
        self.0.get(&status.to_string()).copied()
    }

    fn class(&self, status: u16) -> Option<bool> {
        self.0.get(&format!("{}XX", status / 100)).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::Fate::{Again, Delivered, Never};
    use super::*;
    use crate::config::{Findings, parse};

    fn fates(rules: &str) -> [Fate; 6] {
        let findings = Findings::default();
        let entries = parse("a.conf", rules.as_bytes(), &findings);
        let policy = Policy::read(&Settings::new(&entries, &findings)).unwrap();
        [204, 302, 400, 401, 409, 500].map(|status| policy.fate(status))
    }

    #[test]
    fn only_a_rule_for_the_very_status_gives_up_on_a_wrong_password() {
        for (rules, expected) in [
            ("", [Delivered, Again, Never, Again, Again, Again]),
            (
                "defaultRollback=false",
                [Delivered, Never, Never, Again, Never, Never],
            ),
            (
                "rollback.4XX=false\nrollback.400=true",
                [Delivered, Again, Again, Again, Never, Again],
            ),
            (
                "rollback.401=false\nrollback.2xx=true",
                [Again, Again, Never, Never, Again, Again],
            ),
            (
                "rollback.409=false\nincrementMetrics.409=true",
                [Delivered, Again, Never, Again, Delivered, Again],
            ),
        ] {
            assert_eq!(fates(rules), expected, "{rules}");
        }
    }
}
