//! Counts the decisions that bidders get, by reason.
//!
//! The node that answers the bidder counts them, so a cluster counts each once, however many shards
//! were asked.

use std::collections::BTreeMap;
use std::sync::Mutex;

use bidtally_ledger::{Answer, Question, Reason};
use bidtally_store::lock;
use hyper::StatusCode;
use serde_json::{Value, json};

use crate::reply::Failure;

/// These show from the start, since Prometheus sees no rise in a counter that is new.
const REASONS: [Reason; 10] = [
    Reason::UnknownCampaign,
    Reason::Unavailable,
    Reason::Paused,
    Reason::Schedule,
    Reason::Balance,
    Reason::LifetimeBudget,
    Reason::DailyBudget,
    Reason::HourlyBudget,
    Reason::FrequencyCap,
    Reason::Pacing,
];

/// Candidates since this start. Those that were allowed have no reason.
pub struct DecisionCounts(Mutex<BTreeMap<Option<Reason>, u64>>);

impl Default for DecisionCounts {
    fn default() -> Self {
        let reasons = REASONS.into_iter().map(Some).chain([None]);
        Self(Mutex::new(reasons.map(|reason| (reason, 0)).collect()))
    }
}

impl DecisionCounts {
    /// Asks a question, and counts the outcome. With a 503, all its candidates are `unavailable`.
    pub(super) async fn count(
        &self,
        question: Question,
        ask: impl AsyncFnOnce(Question) -> Result<Answer, Failure>,
    ) -> Result<Answer, Failure> {
        let candidates = question.candidates.len();
        let outcome = ask(question).await;
        let mut counts = lock(&self.0);
        match &outcome {
            Ok(answer) => {
                for decision in &answer.decisions {
                    *counts.entry(decision.reason).or_default() += 1;
                }
            }
            Err(failure) if failure.status() == StatusCode::SERVICE_UNAVAILABLE => {
                *counts.entry(Some(Reason::Unavailable)).or_default() += candidates as u64;
            }
            Err(_) => {}
        }
        outcome
    }

    /// By the reason as `decide` spells it, or `allowed`.
    pub fn by_name(&self) -> BTreeMap<String, u64> {
        let name = |reason: &Option<Reason>| match json!(reason) {
            Value::String(name) => name,
            _ => "allowed".to_owned(),
        };
        lock(&self.0).iter().map(|(reason, &count)| (name(reason), count)).collect()
    }
}
