//! A trial of what fencing relies on. Some stores that speak S3 take a condition and ignore it.

use super::{State, StateError, random_hex};

const FOLDER: &str = "probes";

impl State {
    /// Makes sure that the store refuses a second create, and shows a new object at once.
    pub(super) fn probe(&self) -> Result<(), StateError> {
        let leaf = random_hex(8)?;
        let name = format!("{FOLDER}/{leaf}");
        let fault = self.find_fault(&name, &leaf);
        let removed = self.objects.remove(&[name]).map_err(StateError::Unavailable);
        match fault? {
            None => removed,
            Some(fault) => Err(StateError::Unusable(format!(
                "the store at {} {fault}, so it could not keep a former owner from overwriting a \
                 partition's state; give `state_url` a store with conditional writes and \
                 consistent listings",
                self.place
            ))),
        }
    }

    fn find_fault(&self, name: &str, leaf: &str) -> Result<Option<&'static str>, StateError> {
        // Even this may find the name taken, by a request that the client repeated.
        self.create(name, b"first")?;
        if self.create(name, b"second")? {
            return Ok(Some("lets an object be created twice"));
        }
        if self.fetch(name)?.as_deref() != Some(b"first") {
            return Ok(Some("does not give back the object that was created"));
        }
        let listed = self.objects.list(FOLDER).map_err(StateError::Unavailable)?;
        Ok((!listed.iter().any(|name| name == leaf)).then_some("does not list a new object"))
    }
}
