//! Getters for keys whose definitions have a default, so that there is always a value.

use std::time::Duration;

use super::{ConfigError, Section};

impl Section {
    /// [`string`](Self::string), for a key that has a default.
    pub fn string_or_default(&mut self, key: &str) -> Result<String, ConfigError> {
        self.string(key)?.ok_or_else(|| self.missing(key))
    }

    /// [`bool`](Self::bool), for a key that has a default.
    pub fn bool_or_default(&mut self, key: &str) -> Result<bool, ConfigError> {
        self.bool(key)?.ok_or_else(|| self.missing(key))
    }

    /// [`integer`](Self::integer), for a key that has a default.
    pub fn integer_or_default(&mut self, key: &str) -> Result<u64, ConfigError> {
        self.integer(key)?.ok_or_else(|| self.missing(key))
    }

    /// [`duration`](Self::duration), for a key that has a default.
    pub fn duration_or_default(&mut self, key: &str) -> Result<Duration, ConfigError> {
        self.duration(key)?.ok_or_else(|| self.missing(key))
    }

    /// [`choice`](Self::choice), for a key that has a default.
    pub fn choice_or_default<T: Clone>(
        &mut self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<T, ConfigError> {
        self.choice(key, choices)?.ok_or_else(|| self.missing(key))
    }
}
