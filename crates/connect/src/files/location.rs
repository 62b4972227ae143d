//! A `url`: a folder, or a prefix in a bucket.

use std::path::{Component, Path, PathBuf};

use bidtally_plan::{ConfigError, Section};

use super::bucket::{Address, Cloud};

#[derive(Clone)]
pub(super) enum Location {
    Folder(PathBuf),
    Bucket(Address),
}

/// The keys of the config that describe a location.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    pub url: &'static str,
    pub options: &'static str,
    /// What takes the URL, for errors.
    pub user: &'static str,
}

impl Location {
    /// Reads `url` and `options`.
    pub fn read(section: &mut Section) -> Result<Self, ConfigError> {
        Self::read_keys(section, Keys { url: "url", options: "options", user: "files" })
    }

    pub fn read_keys(section: &mut Section, keys: Keys) -> Result<Self, ConfigError> {
        let url = section.required_string(keys.url)?;
        let Some((scheme, rest)) = url.split_once("://") else {
            if let Some((scheme, _)) = url.split_once(':')
                && Cloud::of_scheme(scheme).is_some()
            {
                let help =
                    format!("start it with `{scheme}://`, or a folder of this name with `./`");
                let error = section.error(keys.url, "a bucket's URL has two slashes");
                return Err(error.with_help(help));
            }
            if section.contains(keys.options) {
                let message = format!("`{}` applies only to buckets", keys.options);
                return Err(section.error(keys.options, message));
            }
            let folder = section.path(keys.url)?.ok_or_else(|| section.missing(keys.url))?;
            return Ok(Self::Folder(folder));
        };
        let Some(cloud) = Cloud::of_scheme(scheme) else {
            let help = "give a folder's path, such as \"out\", or `s3://`, `gs://` or `az://`";
            let message = format!("`{}` takes no URL of this kind", keys.user);
            return Err(section.error(keys.url, message).with_help(help));
        };
        Address::read(section, keys, cloud, rest).map(Self::Bucket)
    }

    /// The folder or the URL, spelled one way.
    pub fn root(&self) -> String {
        match self {
            Self::Folder(folder) => absolute(folder).to_string_lossy().into_owned(),
            Self::Bucket(address) => address.url(),
        }
    }

    /// The root, and the server if the config names one.
    pub fn place(&self) -> String {
        match self.endpoint() {
            Some(endpoint) => format!("{} at {endpoint}", self.root()),
            None => self.root(),
        }
    }

    pub fn endpoint(&self) -> Option<&str> {
        match self {
            Self::Folder(_) => None,
            Self::Bucket(address) => address.options.endpoint(),
        }
    }
}

/// The absolute path, with no `..` in it. Links are not followed.
pub(super) fn absolute(folder: &Path) -> PathBuf {
    let whole = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
    let mut folder = PathBuf::new();
    for part in whole.components() {
        if part != Component::ParentDir || !folder.pop() {
            folder.push(part);
        }
    }
    folder
}
