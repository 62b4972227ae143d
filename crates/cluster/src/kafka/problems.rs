//! What is failing now, by subject. Each is logged when it starts and when it ends.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bidtally_store::lock;

/// The words of one failure vary from try to try, and are logged no more often than this.
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Problems(Mutex<BTreeMap<String, Problem>>);

struct Problem {
    words: String,
    logged: (String, Instant),
}

impl Problems {
    /// `None` says that all is well with the subject.
    pub fn set(&self, subject: &str, words: Option<String>) {
        let mut problems = lock(&self.0);
        let Some(words) = words else {
            if let Some(ended) = problems.remove(subject) {
                tracing::info!("no longer so: {}", ended.words);
            }
            return;
        };
        let logged = match problems.remove(subject).map(|problem| problem.logged) {
            Some((said, at)) if said == words || at.elapsed() < LOG_EVERY => (said, at),
            _ => {
                tracing::error!("{words}");
                (words.clone(), Instant::now())
            }
        };
        problems.insert(subject.into(), Problem { words, logged });
    }

    pub fn get(&self, subject: &str) -> Option<String> {
        lock(&self.0).get(subject).map(|problem| problem.words.clone())
    }

    pub fn all(&self) -> Vec<String> {
        lock(&self.0).values().map(|problem| problem.words.clone()).collect()
    }
}
