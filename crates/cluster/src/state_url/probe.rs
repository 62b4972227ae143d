//! A trial of what fencing relies on. Some stores that speak S3 take a condition and ignore it.

use super::{State, random_hex};
use crate::Setback;

const FOLDER: &str = "probes";

impl State {
    /// Makes sure that the store refuses a second create, and shows a new object at once.
    pub(super) fn probe(&self) -> Result<(), Setback> {
        let leaf = random_hex(8)?;
        let name = format!("{FOLDER}/{leaf}");
        let fault = self.find_fault(&name, &leaf);
        let removed = self.objects.remove(&[name]);
        match fault? {
            None => Ok(removed?),
            Some(fault) => Err(Setback::Lasting(format!(
                "the store at {} {fault}, so it could not keep a former owner from overwriting a \
                 partition's state; give `state_url` a store with conditional writes and \
                 consistent listings",
                self.place
            ))),
        }
    }

    fn find_fault(&self, name: &str, leaf: &str) -> Result<Option<&'static str>, String> {
        // Even this may find the name taken, by a request that the client repeated.
        self.objects.create(name, b"first")?;
        if self.objects.create(name, b"second")? {
            return Ok(Some("lets an object be created twice"));
        }
        if self.objects.fetch(name)?.as_deref() != Some(b"first") {
            return Ok(Some("does not give back the object that was created"));
        }
        let listed = self.objects.list(FOLDER)?;
        Ok((!listed.iter().any(|name| name == leaf)).then_some("does not list a new object"))
    }
}
