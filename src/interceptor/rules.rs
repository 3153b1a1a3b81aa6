//! The `rules` interceptor.

use memchr::memmem::Finder;

use super::{Interceptor, Passed, Refusals, Rejected, members, preserve_existing, set_header};
use crate::config::{Component, Declaration, Invalid, Property, Settings};
use crate::event::{Batch, Values};
use crate::java_regex::JavaRegex;

const HEADER: Property<String> = Property::new("header", "The header to set.");
const RULES_LIST: Property<Vec<String>> = Property::new(
    "rules",
    "Names, separated by blanks. The first rule that fits the body decides.",
);
const OF_RULES: Declaration = Declaration::unused(
    "rules.*",
    "One of `NAME.prefix`, `NAME.contains` and `NAME.regex`. `NAME.value` is the header's value; \
     by default it is `NAME`.",
);
const DEFAULT: Property<String> = Property::new(
    "default",
    "The value where no rule fits. Without it such an event passes unchanged.",
);
const PRESERVE: Property<bool> = preserve_existing("false");

const PREFIX: Property<String> = Property::new("prefix", "The body starts with it.");
const CONTAINS: Property<String> = Property::new("contains", "It is anywhere in the body.");
const REGEX: Property<JavaRegex> = Property::new("regex", "It is searched for in the body.");
const VALUE: Property<String> = Property::new("value", "The header's value.");

pub const RULES: Component<Box<dyn Interceptor>> = Component {
    name: "rules",
    class: "",
    doc: "Sets a header by what the body starts with, contains or matches, for a `multiplexing` selector.",
    properties: &[
        HEADER.declaration,
        RULES_LIST.declaration,
        OF_RULES,
        DEFAULT.declaration,
        PRESERVE.declaration,
    ],
    build,
};

struct Rules {
    header: String,
    rules: Vec<Rule>,
    default: Option<String>,
    preserve: bool,
}

struct Rule {
    test: Test,
    value: String,
}

enum Test {
    Prefix(String),
    Contains(Box<Finder<'static>>),
    Regex(Box<JavaRegex>),
}

fn build(settings: &Settings) -> Result<Box<dyn Interceptor>, Invalid> {
    let header = settings.require(&HEADER);
    Ok(Box::new(Rules {
        rules: members(settings, &RULES_LIST, |name, own| rule(name, own, settings))?,
        header: header?,
        default: settings.optional(&DEFAULT),
        preserve: settings.get(&PRESERVE),
    }))
}

fn rule(name: &str, own: &Settings, all: &Settings) -> Result<Rule, Invalid> {
    let tests = [PREFIX.declaration, CONTAINS.declaration, REGEX.declaration];
    own.check_keys(&[&tests[..], &[VALUE.declaration]].concat());
    let test = match tests.map(|test| own.has(&test)) {
        [true, false, false] => Test::Prefix(own.require(&PREFIX)?),
        [false, true, false] => {
            Test::Contains(Box::new(Finder::new(&own.require(&CONTAINS)?).into_owned()))
        }
        [false, false, true] => Test::Regex(Box::new(own.require(&REGEX)?)),
        _ => {
            let message = format!("the rule `{name}` needs exactly one test");
            let remedy = format!("give it one of `rules.{name}.prefix`, `.contains` and `.regex`");
            return Err(all.error("rules", message, remedy));
        }
    };
    let value = own.optional(&VALUE).unwrap_or_else(|| name.to_owned());
    Ok(Rule { test, value })
}

impl Interceptor for Rules {
    fn suits_many_cores(&self) -> bool {
        true
    }

    fn intercept(&self, batch: Batch, rejected: &mut Rejected) -> Passed {
        let (mut values, mut refusals) = (Values::default(), Refusals::default());
        for (index, event) in batch.events().enumerate() {
            values.push(self.value_for(event.body()).unwrap_or_else(|why| {
                refusals.add(index, format!("rules: {why}"));
                None
            }));
        }
        refusals.reject(&batch, rejected);
        let batch = set_header(batch, &self.header, values.into(), self.preserve);
        Ok(vec![refusals.remove_from(batch)])
    }
}

impl Rules {
    fn value_for(&self, body: &[u8]) -> Result<Option<&str>, String> {
        for rule in &self.rules {
            let fits = match &rule.test {
                Test::Prefix(prefix) => body.starts_with(prefix.as_bytes()),
                Test::Contains(text) => text.find(body).is_some(),
                Test::Regex(regex) => regex.is_match(body)?,
            };
            if fits {
                return Ok(Some(&rule.value));
            }
        }
        Ok(self.default.as_deref())
    }
}
