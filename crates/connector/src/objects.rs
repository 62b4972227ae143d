//! What a cluster asks of the place where it saves its state. Errors are words, with no secret.

use std::io::{Read, Write};

/// The cluster's own folder in a bucket or a shared folder. Names have `/` between their steps.
/// Each call gives up in bounded time, and what it has done is durable when it returns.
///
/// Every failure is a passing one, so the call may be made again.
pub trait Objects: Send + Sync {
    /// Makes a small object, whole or not at all, and says `false` if the name was taken. That
    /// includes an earlier attempt of the caller's own.
    fn create(&self, name: &str, bytes: &[u8]) -> Result<bool, String>;

    /// Makes or replaces an object of any size, whole or not at all.
    fn upload(&self, name: &str, from: &mut dyn Read) -> Result<(), String>;

    /// Copies an object out, and says `false` if there is none.
    fn download(&self, name: &str, to: &mut dyn Write) -> Result<bool, String>;

    /// The bytes of a small object, if there is one.
    fn fetch(&self, name: &str) -> Result<Option<Vec<u8>>, String> {
        let mut bytes = Vec::new();
        Ok(self.download(name, &mut bytes)?.then_some(bytes))
    }

    /// The sorted names of the objects directly in a folder, without the folder's own.
    fn list(&self, folder: &str) -> Result<Vec<String>, String>;

    /// Removes objects. One that is missing is no error.
    fn remove(&self, names: &[String]) -> Result<(), String>;
}
