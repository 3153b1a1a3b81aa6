//! Regular expressions and date patterns mean what they mean in Java.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use fastrand::Rng;
use flume_wal::java_regex::{JavaRegex, Replacement};
use flume_wal::java_time::{DatePattern, Dialect};
use harness::{Scratch, scaled};
use jiff::Timestamp;
use jiff::tz::TimeZone;

const ZONE: &str = "America/Chicago";
const REFUSED: &str = "refused";

/// A verb of `Judge.java`, and its arguments.
pub type Question = Vec<String>;

/// Java's answer to each question. Unit and record separators frame both.
pub fn ask(questions: &[Question]) -> Vec<String> {
    let dir = Scratch::new();
    let (file, home) = (
        dir.join("questions"),
        env::var_os("FLUME_HOME").expect("set FLUME_HOME"),
    );
    let records = Vec::from_iter(questions.iter().map(|words| words.join("\x1f")));
    fs::write(&file, records.join("\x1e")).unwrap();
    let status = Command::new("java")
        .args([
            "-XX:TieredStopAtLevel=1",
            "-Duser.language=en",
            "-Duser.country=US",
        ])
        .arg(format!("-Duser.timezone={ZONE}"))
        .arg("-cp")
        .arg(Path::new(&home).join("lib/*"))
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/peers/Judge.java"
        ))
        .arg(&file)
        .status();
    assert!(status.expect("cannot run java").success());
    let answers = fs::read_to_string(file).unwrap();
    answers
        .split_terminator('\x1e')
        .map(str::to_owned)
        .collect()
}

#[track_caller]
fn assert_agrees(questions: &[Question], answer: impl Fn(&[&str]) -> Option<String>) {
    let answers = ask(questions);
    assert_eq!(answers.len(), questions.len());
    assert!(answers.iter().filter(|answer| *answer == REFUSED).count() < answers.len() / 2);
    let differing = questions
        .iter()
        .zip(answers)
        .filter_map(|(question, javas)| {
            let ours = answer(&Vec::from_iter(question.iter().map(String::as_str)));
            let ours = ours.unwrap_or(REFUSED.into());
            (ours != javas).then(|| format!("{question:?}: {ours:?}, but in Java {javas:?}"))
        });
    let mut differing = Vec::from_iter(differing);
    differing.sort_by_key(String::len);
    let count = differing.len();
    assert!(
        count == 0,
        "{count} differ:\n{}",
        differing[..count.min(40)].join("\n")
    );
}

fn pick<'a>(rng: &mut Rng, choices: &'a str) -> &'a str {
    rng.choice(Vec::from_iter(choices.split('¦'))).unwrap()
}

const ATOMS: &str = r"a¦a¦b¦A¦é¦1¦ ¦-¦.¦.¦\.¦\d¦\D¦\w¦\W¦\s¦\S¦\h¦\v¦\r¦\n¦\x41¦\u00e9¦\061¦\Qa.\E¦\<¦[ab]¦[^a]¦[a-c1]¦[\w-]¦[^\s\d]¦[a-z&&[^b]]¦[^a[1]]¦[[:a:]]¦[+--]¦\p{Alpha}¦\p{Lower}¦\P{Upper}¦\p{Punct}¦\pL¦\p{Lu}¦\p{IsLatin}¦\p{javaUpperCase}¦[\ud800-\udfff]";
const ASSERTIONS: &str = r"^¦^¦$¦$¦\A¦\z¦\Z¦\b¦\B¦(?=a)¦(?!\d)¦(?<=a)¦(?<![ab]{1,2})¦(?i)¦(?-i)¦(?s)¦(?m)¦(?d)¦(?iu)¦(?U)";
const QUANTIFIERS: &str = "¦¦¦¦*¦+¦?¦*?¦+?¦??¦{2}¦{1,2}¦{0,}¦*+¦++";

fn pattern(rng: &mut Rng, depth: usize) -> String {
    let item = |rng: &mut Rng| match rng.u8(..10) {
        0..3 if depth > 0 => {
            let (open, inner) = (pick(rng, "(¦(¦(?:¦(?>¦(?i:"), pattern(rng, depth - 1));
            match rng.u8(..3) {
                0 => format!("{open}{inner}|{})", pattern(rng, depth - 1)),
                1 => format!("{open}{inner})"),
                // Engines disagree on a repeated group that can be empty.
                _ => format!(
                    "{open}{inner}{}){}",
                    pick(rng, r"a¦\w¦."),
                    pick(rng, QUANTIFIERS)
                ),
            }
        }
        3..5 => pick(rng, ASSERTIONS).to_owned(),
        _ => [pick(rng, ATOMS), pick(rng, QUANTIFIERS)].concat(),
    };
    (0..rng.usize(1..4)).map(|_| item(rng)).collect()
}

#[test]
fn searching_and_replacing_agree_with_java() {
    let mut rng = harness::rng();
    let mut questions = Vec::new();
    for _ in 0..scaled(3000) {
        let pattern = pattern(&mut rng, 2);
        let groups = JavaRegex::new(&pattern).map_or(0, |regex| regex.last_group());
        // Java keeps what a group took within an atomic one, even after that attempt has failed.
        let is_atomic = ["(?>", ")*+", ")++"]
            .iter()
            .any(|form| pattern.contains(form));
        let groups = if is_atomic { 0 } else { groups };
        let template = String::from_iter((0..=groups).map(|group| format!("<${group}>")));
        for _ in 0..6 {
            let length = rng.usize(..8);
            let letters = "a¦a¦a¦b¦A¦B¦é¦É¦1¦١¦ ¦_¦-¦.¦<¦\r¦\n¦\r\n¦\u{85}¦\u{2028}";
            let text = String::from_iter((0..length).map(|_| pick(&mut rng, letters)));
            questions.push(vec![
                "replace".into(),
                pattern.clone(),
                template.clone(),
                text,
            ]);
        }
    }
    assert_agrees(&questions, |words| {
        let replacement = Replacement::new(JavaRegex::new(words[1]).ok()?, words[2]).ok()?;
        let (text, mut out) = (words[3], Vec::new());
        let matched = replacement.apply(
            text.as_bytes(),
            &mut replacement.groups(),
            &mut out,
            usize::MAX,
        );
        Some(if matched.ok()? {
            String::from_utf8(out).unwrap()
        } else {
            text.into()
        })
    });
}

/// Patterns that logs use, which both dialects know.
fn date_pattern(rng: &mut Rng) -> String {
    let date = "yyyy-MM-dd¦yyyyMMdd¦dd/MMM/yyyy¦yy/M/d¦MMM d¦EEE, dd MMM yyyy¦EEEE MMMM d yyyy¦yyyy.DDD¦yyyy-MM";
    let time = "¦ HH:mm:ss¦'T'HH:mm:ss.SSS¦ HHmmss¦ h:mm a¦ KK:mm:ss,SSS a¦ k'h'";
    [pick(rng, date), pick(rng, time), pick(rng, "¦¦ Z¦ z")].concat()
}

#[test]
fn date_patterns_agree_with_joda_and_simple_date_format() {
    let (mut rng, zone) = (harness::rng(), TimeZone::get(ZONE).unwrap());
    let compile = |pattern: &str, dialect| DatePattern::new(pattern, dialect).unwrap();
    let format = |pattern: &str, millis| {
        let time = Timestamp::from_millisecond(millis).unwrap();
        compile(pattern, Dialect::Simple).format(&time.to_zoned_datetime(zone.clone()))
    };
    let mut questions = Vec::new();
    for _ in 0..scaled(2000) {
        let (pattern, millis) = (date_pattern(&mut rng), rng.i64(0..2_000_000_000_000));
        let text = format(&pattern, millis);
        let mut slipped = text.clone();
        let at = rng.usize(..text.len());
        slipped.replace_range(at..=at, pick(&mut rng, "¦0¦9¦ ¦x"));
        let asked = [
            ("format", millis.to_string()),
            ("simple", text.clone()),
            ("joda", text),
            ("joda", slipped),
        ];
        questions.extend(asked.map(|(verb, text)| vec![verb.into(), pattern.clone(), text]));
    }
    // With no year it is 1970, which had no such day. Java makes it the first of March.
    questions.retain(|words| words[0] != "simple" || !words[2].starts_with("Feb 29"));
    assert_agrees(&questions, |words| {
        let dialect = match words[0] {
            "format" => return Some(format(words[1], words[2].parse().unwrap())),
            "joda" => Dialect::Joda,
            _ => Dialect::Simple,
        };
        Some(
            compile(words[1], dialect)
                .parse(words[2], &zone)?
                .to_string(),
        )
    });
}
