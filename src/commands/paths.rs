//! Warns of paths that match nothing in a sample, and suggests the ones that were meant.

use std::collections::BTreeMap;

use bidtally_decode::{Found, Head};
use bidtally_expr::nearest;
use bidtally_plan::{Step, spell_path};

const PATHS_MAX: usize = 20_000;

/// The paths in the head of a JSON sample, by their spelling.
#[derive(Default)]
pub struct Paths(BTreeMap<String, Place>);

struct Place {
    steps: Vec<Step>,
    has_value: bool,
    is_nested: bool,
}

impl Paths {
    pub fn of(head: &Head) -> Self {
        let mut places = BTreeMap::new();
        head.visit_json(&mut |steps, found| {
            if steps.is_empty() || places.len() == PATHS_MAX {
                return;
            }
            let new = || Place { steps: steps.to_vec(), has_value: false, is_nested: false };
            let place = places.entry(spell_path(steps)).or_insert_with(new);
            place.has_value |= matches!(found, Found::Text(_) | Found::Literal(_));
            place.is_nested |= found == Found::Nested;
        });
        Self(places)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What is wrong with the path of a field that got no value, if the fault is the path's.
    pub fn field_fault(&self, steps: &[Step]) -> Option<String> {
        let matched: Vec<_> = self.0.values().filter(|place| reads(steps, &place.steps)).collect();
        let fault = match matched.iter().any(|place| place.is_nested) {
            _ if matched.iter().any(|place| place.has_value) => return None,
            true => "holds an object or an array, and no value",
            false if matched.is_empty() => "never matched",
            false => return Some(format!("`{}` is always null", shown(steps))),
        };
        Some(format!("`{}` {fault}{}", shown(steps), self.help(steps, |place| place.has_value)))
    }

    /// What to say of an `each` that found no element.
    pub fn each_help(&self, steps: &[Step]) -> String {
        match self.help(steps, |place| place.steps.last() == Some(&Step::Each)) {
            help if help.is_empty() => ": is its `each` right?".into(),
            help => format!(" in `{}`{help}", shown(steps)),
        }
    }

    /// Tries the same names under other brackets, then a slip of the keys, then another parent.
    fn help(&self, steps: &[Step], suits: impl Fn(&Place) -> bool) -> String {
        let places = self.0.values().filter(|place| suits(place) && place.steps != steps);
        let mut places: Vec<_> = places.map(|place| (names(&place.steps), &place.steps)).collect();
        places.sort_by_key(|(_, steps)| steps.len());
        let wanted = names(steps);
        let is_slip = |(wanted, found): (&String, &String)| nearest(wanted, [&found[..]]).is_some();
        let slips = |found: &[String]| wanted.iter().zip(found).filter(|(a, b)| a != b).count();
        let misspelt = places.iter().filter(|(found, _)| {
            found.len() == wanted.len() && wanted.iter().zip(found).all(is_slip)
        });
        let near = misspelt
            .min_by_key(|(found, _)| slips(found))
            .or_else(|| places.iter().find(|(found, _)| found.ends_with(&wanted)))
            .or_else(|| places.iter().find(|(found, _)| found.last() == wanted.last()));
        near.map(|(_, steps)| format!("; did you mean `{}`?", shown(steps))).unwrap_or_default()
    }
}

/// Whether a field with the path `wanted` reads what lies at `found`.
fn reads(wanted: &[Step], found: &[Step]) -> bool {
    match (wanted, found) {
        ([], found) => found.is_empty(),
        ([Step::Each | Step::Index(_), wanted @ ..], [Step::Each, found @ ..]) => {
            reads(wanted, found)
        }
        // A lone value counts as an array of one.
        ([Step::Each, wanted @ ..], found) => reads(wanted, found),
        ([step, wanted @ ..], [same, found @ ..]) => step == same && reads(wanted, found),
        (_, []) => false,
    }
}

fn names(steps: &[Step]) -> Vec<String> {
    let name = |step: &Step| match step {
        Step::Member(name) => Some(name.to_lowercase()),
        Step::Index(_) | Step::Each => None,
    };
    steps.iter().filter_map(name).collect()
}

/// A sample's names must not act on a terminal.
fn shown(steps: &[Step]) -> String {
    let path = spell_path(steps);
    if path.contains(char::is_control) { path.escape_debug().collect() } else { path }
}
