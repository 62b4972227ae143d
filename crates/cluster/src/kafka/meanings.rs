//! Ties the name of each rollup and each join to one meaning, and the books to one currency, for every node.
//!
//! Counts under another meaning would pause every partition, and prices in another currency would be
//! booked as they stand. Each is a create-only object in the saved state. So are the settings of
//! each rollup's meaning, from which a refusal says what has changed.

use bidtally_connector::Objects;
use bidtally_plan::Facet;
use serde_json::{Value, json};

use super::Settings;
use crate::StartError::{self, Mismatch};

const LEDGER: &str = "ledger";

struct Meaning<'a> {
    /// What it is, as a message calls it, with its id and its settings. The books have none.
    named: Option<(String, u64, &'a bidtally_plan::Meaning)>,
    object: String,
    /// `None` if the config has no such thing, so the cluster must have none either.
    text: Option<String>,
    conflict: String,
}

/// Notes all that is new to the cluster, unless anything conflicts with what it has.
pub fn check(settings: &Settings) -> Result<(), StartError> {
    let objects = settings.state.objects();
    let is_noted = |Meaning { named, object, text, conflict }: &Meaning| {
        let Some(stored) = objects.fetch(object)? else { return Ok(false) };
        if text.as_ref().is_some_and(|text| stored == text.as_bytes()) {
            return Ok(true);
        }
        let change =
            named.as_ref().map(|(what, _, now)| describe_change(&*objects, what, now, &stored));
        let (change, place) = (change.unwrap_or_default(), settings.state.place());
        Err(Mismatch(format!("{change}{conflict}, delete the object `{object}` in {place}")))
    };
    let mut new = Vec::new();
    for meaning in meanings(settings) {
        new.extend((!is_noted(&meaning)?).then_some(meaning));
    }
    for meaning in new {
        let Some(text) = &meaning.text else { continue };
        if !objects.create(&meaning.object, text.as_bytes())? {
            is_noted(&meaning)?;
        }
    }
    for (_, id, meaning) in meanings(settings).into_iter().filter_map(|it| it.named) {
        let facets = meaning.0.iter().map(|it| json!([it.stream, it.label, it.digest]));
        let (object, text) = (format!("facets/{id:016x}"), Value::from_iter(facets));
        // A bucket may drop the connection when it refuses a create, so each later node only looks.
        if objects.fetch(&object)?.is_none() {
            objects.create(&object, text.to_string().as_bytes())?;
        }
    }
    Ok(())
}

/// Says how a rollup or a join differs from the one that the cluster has `noted` under its name.
fn describe_change(
    objects: &dyn Objects,
    what: &str,
    meaning: &bidtally_plan::Meaning,
    noted: &[u8],
) -> String {
    let change = || {
        let noted: Value = serde_json::from_slice(noted).ok()?;
        let id = u64::from_str_radix(noted["meaning"].as_str()?, 16).ok()?;
        let json = objects.fetch(&format!("facets/{id:016x}")).ok()??;
        let facets: Vec<(String, String, u64)> = serde_json::from_slice(&json).ok()?;
        let facet = |(stream, label, digest)| Facet { stream, label, digest };
        let earlier = bidtally_plan::Meaning(facets.into_iter().map(facet).collect());
        Some(format!(": {}", meaning.describe_change_from(&earlier)))
    };
    format!("the cluster has {what} with another meaning{}; ", change().unwrap_or_default())
}

fn meanings(settings: &Settings) -> Vec<Meaning<'_>> {
    let plan = &settings.config.plan;
    let text = |meaning: &str| format!("{{\"version\":1,\"meaning\":{}}}\n", json!(meaning));
    let rollups = plan.rollups.iter().map(|rollup| Meaning {
        named: Some((format!("the rollup `{}`", rollup.name), rollup.id, &rollup.meaning)),
        object: format!("rollups/{}", rollup.name),
        text: Some(text(&format!("{:016x}", rollup.id))),
        conflict:
            "give the changed rollup a new name, or undo the change. If it has never counted \
                   anything"
                .into(),
    });
    let joins = plan.operators.iter().filter(|operator| operator.join.is_some()).map(|join| {
        let name = &plan.streams[join.stream].name;
        Meaning {
            named: Some((format!("the join `{name}`"), join.id, &join.meaning)),
            object: format!("joins/{name}"),
            text: Some(text(&format!("{:016x}", join.id))),
            conflict: format!(
                "add the changed join under a new name, and remove `{name}` once the new one has \
                 run for its `within`. If it has never had a record"
            ),
        }
    });
    let conflict = match &plan.ledger {
        Some(_) => "the cluster's books are in another `currency`. If they have never held money",
        None => "the cluster keeps books, and this config has no `[ledger]`. To give them up",
    };
    let currency = plan.ledger.as_ref().map(|ledger| text(&ledger.terms.currency));
    let ledger =
        Meaning { named: None, object: LEDGER.into(), text: currency, conflict: conflict.into() };
    joins.chain(rollups).chain([ledger]).collect()
}
