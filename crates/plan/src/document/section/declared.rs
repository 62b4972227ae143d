//! Ties a section's getters to the definitions of its keys.
//!
//! Defaults and the ranges of numbers come from the definitions. A debug build also panics if a
//! getter reads a key that is not defined, or as another type, or with other choices. That depends
//! on the code alone and never on the config, so any test that reaches the getter finds it.

use std::ops::RangeInclusive;

use super::{ConfigError, Node, Section, Value};
use crate::{Setting, Takes};

/// What a section may hold.
#[derive(Clone, Default)]
pub(super) struct Declared {
    settings: Vec<&'static Setting>,
    /// For a table whose keys the user names.
    each: Option<&'static Takes>,
}

impl Declared {
    /// The inside of a table that takes this.
    pub(super) fn inside(takes: Option<&'static Takes>) -> Self {
        let mut declared = Self::default();
        for form in takes.map_or(&[][..], Takes::forms) {
            match form {
                Takes::Table(settings) | Takes::Extended(_, settings) => {
                    declared.settings.extend(*settings);
                }
                Takes::Named(each) => declared.each = Some(each),
                Takes::Property => declared.each = Some(form),
                _ => {}
            }
        }
        declared
    }

    fn setting(&self, key: &str) -> Option<&'static Setting> {
        self.settings.iter().copied().find(|setting| setting.name == key)
    }
}

impl Section {
    /// Adds keys that getters may read. A table has those of its own definition already.
    pub fn declare(&mut self, groups: &[&'static [Setting]]) {
        for setting in groups.iter().copied().flatten() {
            if self.declared.setting(setting.name).is_none() {
                self.declared.settings.push(setting);
            }
        }
    }

    /// Refuses any key that is not declared before reading starts, so that a misspelling is
    /// reported rather than what follows from it.
    pub fn allow_only_declared(&mut self) -> Result<(), ConfigError> {
        self.declared_names().for_each(|name| self.note(name));
        self.finish()
    }

    pub(crate) fn declared_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.declared.settings.clone().into_iter().map(|setting| setting.name)
    }

    /// What the key takes.
    pub(super) fn takes(&self, key: &str) -> Option<&'static Takes> {
        self.declared.setting(key).map(|setting| &setting.takes).or(self.declared.each)
    }

    /// What each item takes, if the key is a list.
    pub(super) fn item_takes(&self, key: &str) -> Option<&'static Takes> {
        self.takes(key)?.forms().iter().find_map(|form| match form {
            Takes::List(item) => Some(*item),
            _ => None,
        })
    }

    /// The key's value, or else its default. `suits` says which definitions the getter is for.
    pub(super) fn read(&mut self, key: &str, suits: fn(&Takes) -> bool) -> Option<Node> {
        let takes = self.takes(key);
        let is_suited = |form: &Takes| matches!(form, Takes::Property) || suits(form);
        debug_assert!(
            takes.is_some_and(|takes| takes.forms().iter().any(is_suited)),
            "the getter of `{key}` in `{}` does not suit its definition, {takes:?}",
            self.name
        );
        self.note(key);
        if let Some(entry) = self.entry(key) {
            return Some(entry.node.clone());
        }
        let setting = self.declared.setting(key)?;
        let value = match (setting.takes, setting.default?) {
            (Takes::Bool, default) => Value::Bool(default == "true"),
            (_, default) => Value::String(default.into()),
        };
        Some(Node { value, span: self.span.clone() })
    }
}

pub(super) fn range_of(takes: Option<&Takes>) -> RangeInclusive<u64> {
    match takes {
        Some(&Takes::Integer(least, most)) => least..=most,
        _ => 0..=u64::MAX,
    }
}

pub(super) fn assert_same_choices<T>(takes: Option<&Takes>, choices: &[(&str, T)]) {
    let names = || choices.iter().map(|(name, _)| *name);
    let agrees = |form: &Takes| match form {
        Takes::Choice(defined) => defined.iter().copied().eq(names()),
        other => matches!(other, Takes::Type),
    };
    debug_assert!(
        takes.is_some_and(|takes| takes.forms().iter().any(agrees)),
        "the choices {:?} are not those of the definition, {takes:?}",
        names().collect::<Vec<_>>()
    );
}
