//! Ties each rollup's name to one meaning, and the books to one currency, for every node.
//!
//! Counts under another meaning would pause every partition, and prices in another currency would be
//! booked as they stand. Each is a create-only object in the saved state.

use serde_json::json;

use super::Settings;
use crate::StartError::{self, Failed, Mismatch};

const LEDGER: &str = "ledger";

struct Meaning {
    object: String,
    /// `None` if the config has no such thing, so the cluster must have none either.
    text: Option<String>,
    conflict: String,
}

/// Notes all that is new to the cluster, unless anything conflicts with what it has.
pub fn check(settings: &Settings) -> Result<(), StartError> {
    let objects = settings.state.objects();
    let is_noted = |Meaning { object, text, conflict }: &Meaning| {
        let mut stored = Vec::new();
        match objects.download(object, &mut stored).map_err(Failed)? {
            true if text.as_ref().is_none_or(|text| stored != text.as_bytes()) => {
                let place = settings.state.place();
                Err(Mismatch(format!("{conflict}, delete the object `{object}` in {place}")))
            }
            is_noted => Ok(is_noted),
        }
    };
    let mut new = Vec::new();
    for meaning in meanings(settings) {
        new.extend((!is_noted(&meaning)?).then_some(meaning));
    }
    for meaning in new {
        let Some(text) = &meaning.text else { continue };
        if !objects.create(&meaning.object, text.as_bytes()).map_err(Failed)? {
            is_noted(&meaning)?;
        }
    }
    Ok(())
}

fn meanings(settings: &Settings) -> Vec<Meaning> {
    let plan = &settings.config.plan;
    let text = |meaning: &str| format!("{{\"version\":1,\"meaning\":{}}}\n", json!(meaning));
    let rollups = plan.rollups.iter().map(|rollup| Meaning {
        object: format!("rollups/{}", rollup.name),
        text: Some(text(&format!("{:016x}", rollup.id))),
        conflict: format!(
            "the cluster has the rollup `{}` with another meaning; give the changed rollup a new \
             name, or undo the change. If it has never counted anything",
            rollup.name
        ),
    });
    let conflict = match &plan.ledger {
        Some(_) => "the cluster's books are in another `currency`. If they have never held money",
        None => "the cluster keeps books, and this config has no `[ledger]`. To give them up",
    };
    let currency = plan.ledger.as_ref().map(|ledger| text(&ledger.terms.currency));
    let ledger = Meaning { object: LEDGER.into(), text: currency, conflict: conflict.into() };
    rollups.chain([ledger]).collect()
}
