//! A property is declared once; reading, "did you mean" and the reference all use that.

use std::marker::PhantomData;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

/// What is known of a property, whatever its type.
#[derive(Clone, Copy, Debug)]
pub struct Declaration {
    /// Flume's spelling. A final `*` stands for any further text.
    pub name: &'static str,
    /// The value where the file gives none, as one would write it there.
    pub default: Option<&'static str>,
    /// What it means, for the reference.
    pub doc: &'static str,
}

/// A property whose value is a `T`.
pub struct Property<T> {
    /// Goes into the component's list of properties.
    pub declaration: Declaration,
    value: PhantomData<fn() -> T>,
}

impl Declaration {
    /// A property of Flume that is accepted and has no effect. `doc` says why it needs none.
    pub const fn unused(name: &'static str, doc: &'static str) -> Declaration {
        Property::<String>::new(name, doc).declaration
    }

    #[doc(hidden)]
    pub const fn join<const N: usize>(mut lists: &[&[Declaration]]) -> [Declaration; N] {
        let mut joined = [Declaration::unused("", ""); N];
        let mut rest: &mut [Declaration] = &mut joined;
        while let [list, later @ ..] = lists {
            let (here, after) = rest.split_at_mut(list.len());
            here.copy_from_slice(list);
            (rest, lists) = (after, later);
        }
        joined
    }

    /// What `key` has beyond the declared name, if it is this property in some letter case.
    pub fn matches<'a>(&self, key: &'a str) -> Option<&'a str> {
        let stem = self.name.trim_end_matches('*');
        let (start, rest) = key.split_at_checked(stem.len())?;
        let whole = rest.is_empty() == (stem == self.name);
        (whole && start.eq_ignore_ascii_case(stem)).then_some(rest)
    }
}

/// Joins arrays of [`Declaration`]s into one constant slice, for types that share properties.
#[macro_export]
macro_rules! declarations {
    ($($list:expr),+ $(,)?) => {
        &const { $crate::config::Declaration::join::<{ 0 $(+ $list.len())+ }>(&[$(&$list),+]) }
    };
}

impl<T> Property<T> {
    /// A property with no default.
    pub const fn new(name: &'static str, doc: &'static str) -> Self {
        Property {
            declaration: Declaration {
                name,
                default: None,
                doc,
            },
            value: PhantomData,
        }
    }

    /// Gives the property a default.
    pub const fn default(mut self, default: &'static str) -> Self {
        self.declaration.default = Some(default);
        self
    }
}

/// A type that a property can have.
pub trait Value: Sized {
    /// Reads a value, or says what was expected, such as "a whole number".
    fn parse(text: &str) -> Result<Self, String>;

    /// What Flume silently makes of a value that [`parse`](Self::parse) refuses, and its text.
    fn fallback() -> Option<(Self, &'static str)> {
        None
    }

    /// What is probably not meant about a text that it accepts, and the remedy.
    fn doubt(_text: &str) -> Option<(&'static str, &'static str)> {
        None
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        if text.contains('\0') {
            return Err("a path".into());
        }
        Ok(text.into())
    }

    fn doubt(text: &str) -> Option<(&'static str, &'static str)> {
        match text.as_bytes() {
            [b'"' | b'\'', ..] => Some(("its quotes are part of the path", "remove them")),
            [b'~', b'/', ..] => Some(("`~` is not the home directory here", "write `${env:HOME}`")),
            _ => None,
        }
    }
}

/// Names, separated by white space. One that is repeated counts once.
impl Value for Vec<String> {
    fn parse(text: &str) -> Result<Self, String> {
        let mut seen = std::collections::HashSet::new();
        let names = text.split_whitespace().filter(|name| seen.insert(*name));
        Ok(names.map(str::to_owned).collect())
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, String> {
        let parsed = text.to_ascii_lowercase().parse();
        parsed.map_err(|_| "true or false".into())
    }

    fn fallback() -> Option<(Self, &'static str)> {
        Some((false, "false"))
    }
}

macro_rules! numbers {
    ($($number:ty: $expected:literal,)*) => {$(
        impl Value for $number {
            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| concat!($expected, ", in digits only").into())
            }
        }
    )*};
}

numbers! {
    i64: "a whole number",
    u64: "a whole number of 0 or more",
    usize: "a whole number of 0 or more",
    NonZeroU64: "a whole number above 0",
    NonZeroUsize: "a whole number above 0",
}
