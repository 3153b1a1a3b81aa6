//! The answers to a load balancer and to a pager.

use serde::Serialize;

use crate::inspect::{AgentState, Finding, Report, SourceReport};

/// The body of a health check.
#[derive(Serialize)]
pub struct Health<'a> {
    /// Whether nothing needs an operator.
    pub healthy: bool,
    /// Whether every source takes events. A sink that is down does not matter while there is room.
    pub ready: bool,
    /// Whether no channel is stuck.
    delivering: bool,
    /// Since when one has been.
    stuck_since_ms: Option<u64>,
    state: AgentState,
    findings: Vec<&'a Finding>,
}

impl Health<'_> {
    pub fn of(report: &Report) -> Health<'_> {
        let is_running = report.state == AgentState::Running;
        let stuck_since_ms = report
            .channels
            .iter()
            .filter_map(|own| own.stuck_since_ms)
            .min();
        let findings = Vec::from_iter(report.troubles());
        Health {
            healthy: is_running && findings.is_empty(),
            ready: is_running
                && !report.is_waiting()
                && report.sources.iter().all(SourceReport::takes_events),
            delivering: is_running && stuck_since_ms.is_none(),
            stuck_since_ms,
            state: report.state,
            findings,
        }
    }
}
