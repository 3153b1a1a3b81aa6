//! Flume's `ipFilter`: which hosts may connect.

use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use regex::{Regex, RegexBuilder};

use super::ip_text;
use crate::config::{Declaration, Invalid, Property, Settings, Value};
use crate::tls::Switch;

const IS_ON: Property<Switch> =
    Property::new("ipFilter", "Whether `ipFilterRules` holds.").default("false");
const RULES: Property<Filter> = Property::new(
    "ipFilterRules",
    "Rules such as `allow:ip:10.0.*,deny:name:*.test`. The first that matches decides. \
     Other hosts are allowed, unless no rule denies any.",
);

/// The properties of the filter.
pub const FILTER: [Declaration; 2] = [IS_ON.declaration, RULES.declaration];

/// A client whose name is not known by then is denied, since a rule might deny that name.
const LOOKUP_DEADLINE: Duration = Duration::from_secs(10);

pub struct Filter(Vec<Rule>);

struct Rule {
    allows: bool,
    hosts: Hosts,
}

enum Hosts {
    All,
    ThisMachine,
    Addresses(Regex),
    Names(Regex),
}

impl Value for Filter {
    fn parse(text: &str) -> Result<Self, String> {
        let rules = text.split(',').filter(|rule| !rule.trim().is_empty());
        let rules: Option<Vec<_>> = rules.map(Rule::parse).collect();
        let expected = "rules such as `allow:ip:10.0.*` or `deny:name:*.test`, separated by \
                        commas, whose patterns have only `*` and `?` as wildcards";
        (rules.filter(|rules| !rules.is_empty()).map(Filter)).ok_or(expected.into())
    }
}

impl Rule {
    fn parse(text: &str) -> Option<Rule> {
        let text = text.to_ascii_lowercase();
        let mut parts = text.splitn(3, ':').map(str::trim);
        let (verdict, kind, pattern) = (parts.next()?, parts.next()?, parts.next()?);
        // Flume takes `10.0.0.0/8` for a pattern that matches nothing.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "*?.:-_".contains(c);
        if pattern.is_empty() || !pattern.chars().all(is_plain) {
            return None;
        }
        let regex = || {
            let pattern = pattern.parse().map_or(pattern.to_owned(), ip_text);
            let pattern = regex::escape(&pattern)
                .replace(r"\*", ".*")
                .replace(r"\?", ".");
            let mut whole = RegexBuilder::new(&format!("^{pattern}$"));
            whole.case_insensitive(true).build().ok()
        };
        let hosts = match (kind, pattern) {
            ("ip" | "name", "*") => Hosts::All,
            ("name", "localhost") => Hosts::ThisMachine,
            ("ip", _) => Hosts::Addresses(regex()?),
            ("name", _) => Hosts::Names(regex()?),
            _ => return None,
        };
        let allows = ["deny", "allow"].iter().position(|it| *it == verdict)? == 1;
        Some(Rule { allows, hosts })
    }
}

impl Filter {
    pub fn read(settings: &Settings) -> Result<Option<Filter>, Invalid> {
        let key = RULES.declaration.name;
        if !settings.get(&IS_ON).0 {
            if settings.has(&RULES.declaration) && !settings.has(&IS_ON.declaration) {
                let message = format!("`{key}` would be ignored, and any host admitted");
                return Err(settings.error(key, message, "set `ipFilter` to true or false"));
            }
            return Ok(None);
        }
        let filter = settings.require(&RULES)?;
        let is_complete = filter.0.iter().any(|rule| matches!(rule.hosts, Hosts::All));
        if !is_complete && filter.0.iter().any(|rule| rule.allows) {
            let message = match filter.allows_others() {
                true => "a host that no rule matches is allowed",
                false => "a host that no rule matches is denied; Flume would admit every host",
            };
            settings.warn(
                key,
                message,
                "end the rules with `deny:ip:*` or `allow:ip:*`",
            );
        }
        Ok(Some(filter))
    }

    pub async fn allows(&self, ip: IpAddr) -> bool {
        let (address, mut name) = (ip_text(ip), None);
        for rule in &self.0 {
            let matches = match &rule.hosts {
                Hosts::All => true,
                // Only an address of this machine can be bound.
                Hosts::ThisMachine => ip.is_loopback() || UdpSocket::bind((ip, 0)).is_ok(),
                Hosts::Addresses(pattern) => pattern.is_match(&address),
                Hosts::Names(pattern) => {
                    if name.is_none() {
                        let lookup = tokio::task::spawn_blocking(move || host_name(ip));
                        let Ok(Ok(found)) = tokio::time::timeout(LOOKUP_DEADLINE, lookup).await
                        else {
                            return false;
                        };
                        name = Some(found);
                    }
                    name.as_ref().is_some_and(|name| pattern.is_match(name))
                }
            };
            if matches {
                return rule.allows;
            }
        }
        self.allows_others()
    }

    /// Rules that deny nobody can only be meant as a list of all who may connect.
    fn allows_others(&self) -> bool {
        self.0.iter().any(|rule| !rule.allows)
    }
}

/// The name of `ip`, or else its text. As in Java, a name counts only if it leads back to `ip`:
/// whoever has an address chooses its name.
pub fn host_name(ip: IpAddr) -> String {
    let leads_back =
        |name: &String| dns_lookup::lookup_host(name).is_ok_and(|mut all| all.any(|it| it == ip));
    let name = dns_lookup::lookup_addr(&ip).ok().filter(leads_back);
    name.unwrap_or_else(|| ip_text(ip))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_first_rule_that_matches_the_whole_address_decides() {
        for (rules, ip, allowed) in [
            ("allow:ip:10.0.0.?,deny:ip:*", "10.0.0.1", true),
            ("allow:ip:10.0.0.?,deny:ip:*", "10.0.0.11", false),
            ("deny:ip:10.*, allow:ip:10.0.0.1", "10.0.0.1", false),
            ("deny:ip:10.*", "110.0.0.1", true),
            ("allow:ip:10.*", "110.0.0.1", false),
            ("deny:ip:::1", "::1", false),
            ("allow:name:localhost,deny:ip:*", "127.0.0.2", true),
        ] {
            let filter = Filter::parse(rules).unwrap();
            assert_eq!(
                filter.allows(ip.parse().unwrap()).await,
                allowed,
                "{rules} {ip}"
            );
        }
    }

    #[test]
    fn a_rule_that_could_never_match_is_refused() {
        for rules in [
            "deny:ip:10.0.0.0/8",
            "deny:ip:",
            "permit:ip:*",
            "deny:host:a",
            ",",
        ] {
            assert!(Filter::parse(rules).is_err(), "{rules}");
        }
    }
}
