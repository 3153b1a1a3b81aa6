//! What is wrong with which file, so that each problem is told once, and so is its end.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::Intake;
use super::input::shown;

/// How long something that needs no remedy stays in `inspect`.
const NOTICE_TIME: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct FileProblems {
    /// Each with its end, if it passes by itself.
    current: HashMap<PathBuf, (String, Option<Instant>)>,
    news: Vec<(String, Option<String>)>,
}

impl FileProblems {
    /// Names a problem with `path`, which `text` follows in the message.
    pub fn report(&mut self, path: &Path, text: String) {
        self.set(path, text, None);
    }

    pub fn report_unreadable(&mut self, path: &Path, error: &io::Error) {
        self.report(path, format!("cannot be read: {error}. It is tried again"));
    }

    /// As [`report`](Self::report), for something that needs no remedy.
    pub fn report_for_a_while(&mut self, path: &Path, text: String) {
        self.set(path, text, Some(Instant::now() + NOTICE_TIME));
    }

    /// Names a problem that is not one file's, or says that it is over.
    pub fn report_other(&mut self, subject: &str, text: Option<String>) {
        self.news.push((subject.into(), text));
    }

    pub fn report_well(&mut self, path: &Path) {
        if let Some((_, None)) = self.current.get(path) {
            self.current.remove(path);
            self.news.push((shown(path), None));
        }
    }

    /// Ends the notices that have had their time, and the problems of the paths that are `well`.
    pub fn review(&mut self, well: impl Fn(&Path) -> bool) {
        let over = (self.current)
            .extract_if(|path, (_, end)| end.map_or_else(|| well(path), |at| at < Instant::now()));
        self.news.extend(over.map(|(path, _)| (shown(&path), None)));
    }

    /// What has gone wrong, or right again, with which subject since the last call.
    pub fn take_news(&mut self) -> Vec<(String, Option<String>)> {
        std::mem::take(&mut self.news)
    }

    pub fn pass_on(&mut self, intake: &Intake) {
        for (subject, text) in self.take_news() {
            intake.problem(&subject, text);
        }
    }

    fn set(&mut self, path: &Path, text: String, end: Option<Instant>) {
        let former = self.current.insert(path.into(), (text.clone(), end));
        if former.is_none_or(|(former, _)| former != text) {
            let message = format!("{} {text}", shown(path));
            self.news.push((shown(path), Some(message)));
        }
    }
}
