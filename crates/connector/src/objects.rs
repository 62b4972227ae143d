//! What a cluster asks of the place where it saves its state. Errors are words, with no secret.

use std::io::{Read, Write};

/// The cluster's own folder in a bucket or a shared folder. Names have `/` between their steps.
/// Each call gives up in bounded time, and what it has done is durable when it returns.
pub trait Objects: Send + Sync {
    /// Makes a small object, whole or not at all, and says `false` if the name was taken. That
    /// includes an earlier attempt of the caller's own.
    fn create(&self, name: &str, bytes: &[u8]) -> Result<bool, String>;

    /// Makes or replaces an object of any size, whole or not at all.
    fn upload(&self, name: &str, from: &mut dyn Read) -> Result<(), String>;

    /// Copies an object out, and says `false` if there is none.
    fn download(&self, name: &str, to: &mut dyn Write) -> Result<bool, String>;

    /// The sorted names of the objects directly in a folder, without the folder's own.
    fn list(&self, folder: &str) -> Result<Vec<String>, String>;

    /// Removes objects. One that is missing is no error.
    fn remove(&self, names: &[String]) -> Result<(), String>;
}
