//! Guesses what an unknown name was meant to be.

use super::Declaration;

/// Flume's components disagree on these, so one is often written for another.
const SYNONYMS: [&[&str]; 4] = [
    &["bind", "host", "hostname"],
    &["regex", "searchPattern"],
    &["header", "headerName", "hostHeader", "key"],
    &["sink.directory", "spoolDir", "directory", "dir", "path"],
];

/// The one of `names` that `word` is most likely a slip for: misspelt, or with a prefix too many
/// or too few.
pub fn nearest<'n>(word: &str, names: impl Iterator<Item = &'n str>) -> Option<&'n str> {
    best(names.map(|name| (likeness(word, name), name)))
}

/// The key that `key`, which is none of `known`, most likely stands for.
pub fn nearest_key(key: &str, known: &[Declaration]) -> Option<String> {
    let candidate = |declaration: &Declaration| {
        let Some(stem) = declaration.name.strip_suffix(".*") else {
            return Some((likeness(key, declaration.name), declaration.name.into()));
        };
        // What stands for the `*` is kept, and says nothing about likeness.
        let splits = key
            .match_indices('.')
            .take(4)
            .map(|(at, _)| key.split_at(at));
        let scored = splits.map(|(start, rest)| (likeness(start, stem), format!("{stem}{rest}")));
        scored.max_by(|a, b| a.0.total_cmp(&b.0))
    };
    let synonym = || {
        let group = SYNONYMS.into_iter().find(|group| group.contains(&key))?;
        let declared = known.iter().find(|known| group.contains(&known.name))?;
        Some(declared.name.to_owned())
    };
    synonym().or_else(|| best(known.iter().filter_map(candidate)))
}

/// The first of the likeliest, unless even that is far off.
fn best<T>(scored: impl Iterator<Item = (f64, T)>) -> Option<T> {
    let (likeness, best) = scored.min_by(|a, b| b.0.total_cmp(&a.0))?;
    (likeness >= 0.65).then_some(best)
}

fn likeness(word: &str, name: &str) -> f64 {
    let fold = |text: &str| text.chars().take(100).collect::<String>().to_lowercase();
    let (word, name) = (fold(word), fold(name));
    let is_within = |whole: &str, part: &str| {
        let parts: Vec<_> = part.split('.').collect();
        let whole: Vec<_> = whole.split('.').collect();
        whole.last() == parts.last() && parts.iter().all(|part| whole.contains(part))
    };
    let edits = strsim::damerau_levenshtein(&word, &name);
    let longer = word.chars().count().max(name.chars().count());
    // One slip in a short name such as `k1` changes half of it.
    let spelling = 1.0 - edits as f64 / longer.max(3) as f64;
    let misplaced = is_within(&word, &name) || is_within(&name, &word);
    spelling.max(if misplaced { 0.9 } else { 0.0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_or_misplaced_key_is_recognised() {
        let known = [
            "bind",
            "positionFile",
            "sink.rollInterval",
            "interceptors",
            "interceptors.*",
            "kafka.consumer.group.id",
        ];
        let known = known.map(|name| Declaration::unused(name, ""));
        for (key, meant) in [
            ("host", Some("bind")),
            ("postionFile", Some("positionFile")),
            ("rollInterval", Some("sink.rollInterval")),
            ("tail.positionFile", Some("positionFile")),
            ("intercepters.i1.type", Some("interceptors.i1.type")),
            ("interceptor", Some("interceptors")),
            ("kafka.group.id", Some("kafka.consumer.group.id")),
            ("colour", None),
        ] {
            assert_eq!(nearest_key(key, &known).as_deref(), meant, "{key}");
        }
    }
}
