//! Properties whose value is one of a few words.

/// Lets each enum be the type of a property, whose words may be in any letter case.
macro_rules! choices {
    ($($choice:ident { $($variant:ident: $word:literal),+ $(,)? })+) => {$(
        impl $crate::config::Value for $choice {
            fn parse(text: &str) -> std::result::Result<Self, String> {
                $(if text.eq_ignore_ascii_case($word) {
                    return Ok($choice::$variant);
                })+
                Err(format!("one of {}", [$($word),+].join(", ")))
            }
        }
    )+};
}

pub(crate) use choices;
