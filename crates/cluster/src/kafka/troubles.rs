//! What is failing now, by subject. Each is logged when it starts and when it ends.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bidtally_store::hold;

/// The words of one failure vary from try to try, and are logged no more often than this.
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Troubles(Mutex<BTreeMap<String, Trouble>>);

struct Trouble {
    words: String,
    logged: (String, Instant),
}

impl Troubles {
    /// `None` says that all is well with the subject.
    pub fn set(&self, subject: &str, words: Option<String>) {
        let mut troubles = hold(&self.0);
        let Some(words) = words else {
            if let Some(ended) = troubles.remove(subject) {
                tracing::info!("no longer so: {}", ended.words);
            }
            return;
        };
        let logged = match troubles.remove(subject).map(|trouble| trouble.logged) {
            Some((said, at)) if said == words || at.elapsed() < LOG_EVERY => (said, at),
            _ => {
                tracing::error!("{words}");
                (words.clone(), Instant::now())
            }
        };
        troubles.insert(subject.into(), Trouble { words, logged });
    }

    pub fn get(&self, subject: &str) -> Option<String> {
        hold(&self.0).get(subject).map(|trouble| trouble.words.clone())
    }

    pub fn all(&self) -> Vec<String> {
        hold(&self.0).values().map(|trouble| trouble.words.clone()).collect()
    }
}
