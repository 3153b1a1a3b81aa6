//! What is wrong with a configuration: where, why and what to do.

use std::cell::RefCell;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::Serialize;

use crate::text::printable;

/// Whether a finding keeps the agent from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Flume ignores or survives it, and so do we.
    Warning,
    /// Nothing starts.
    Error,
}

/// A line of a configuration file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Origin {
    /// The file, as the user named it.
    pub file: Arc<str>,
    /// Counted from 1.
    pub line: usize,
    /// The line for quoting, with any secret taken out.
    #[serde(skip)]
    pub quote: String,
}

/// One problem.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// How bad it is.
    pub severity: Severity,
    /// Where it is, unless it concerns the whole file.
    #[serde(flatten)]
    pub origin: Option<Origin>,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}

/// Proof that an error was reported.
#[derive(Clone, Copy, Debug)]
pub struct Invalid(());

/// Collects findings, so that all are shown together.
#[derive(Debug, Default)]
pub struct Findings(RefCell<Vec<Finding>>);

impl Findings {
    /// Reports something that the agent runs with.
    pub fn warn(&self, at: Option<&Origin>, message: impl Into<String>, remedy: impl Into<String>) {
        self.add(Severity::Warning, at, message.into(), remedy.into());
    }

    /// Reports something that keeps the agent from starting.
    pub fn error(
        &self,
        at: Option<&Origin>,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Invalid {
        self.add(Severity::Error, at, message.into(), remedy.into());
        Invalid(())
    }

    /// Fails if any finding is an error.
    pub fn check(&self) -> Result<(), Invalid> {
        match self
            .0
            .borrow()
            .iter()
            .any(|f| f.severity == Severity::Error)
        {
            true => Err(Invalid(())),
            false => Ok(()),
        }
    }

    /// The findings in the order of their lines, each once.
    pub fn into_sorted(self) -> Vec<Finding> {
        let mut findings = self.0.into_inner();
        findings.sort_by_cached_key(|finding| {
            let place = finding.origin.as_ref().map(|at| (at.file.clone(), at.line));
            (place.is_none(), place, finding.message.clone())
        });
        findings.dedup();
        findings
    }

    fn add(&self, severity: Severity, at: Option<&Origin>, message: String, remedy: String) {
        self.0.borrow_mut().push(Finding {
            severity,
            origin: at.cloned(),
            message,
            remedy,
        });
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let level = match self.severity {
            Severity::Warning => Level::WARNING,
            Severity::Error => Level::ERROR,
        };
        let quoted = self.origin.iter().map(|origin| {
            let quote = printable(origin.quote.replace('\t', " ").as_bytes());
            let whole_line = AnnotationKind::Primary.span(0..quote.len());
            Snippet::source(quote)
                .path(printable(origin.file.as_bytes()))
                .line_start(origin.line)
                .annotation(whole_line)
        });
        let report = level
            .primary_title(printable(self.message.as_bytes()))
            .elements(quoted)
            .element(Level::HELP.message(printable(self.remedy.as_bytes())));
        f.write_str(&Renderer::plain().render(&[report]))
    }
}
