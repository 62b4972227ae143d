//! A `url`: a folder, or a prefix in a bucket.

use std::path::{Component, Path, PathBuf};

use bidtally_plan::{ConfigError, Section};

use super::bucket::{Address, Cloud};

#[derive(Clone)]
pub(super) enum Location {
    Folder(PathBuf),
    Bucket(Address),
}

impl Location {
    /// Reads `url` and `options`.
    pub fn read(section: &mut Section) -> Result<Self, ConfigError> {
        let url = section.required_string("url")?;
        let Some((scheme, rest)) = url.split_once("://") else {
            if let Some((scheme, _)) = url.split_once(':')
                && Cloud::of_scheme(scheme).is_some()
            {
                let help =
                    format!("start it with `{scheme}://`, or a folder of this name with `./`");
                return Err(section.error("url", "a bucket's URL has two slashes").with_help(help));
            }
            if section.contains("options") {
                return Err(section.error("options", "`options` applies only to buckets"));
            }
            return section.path("url")?.map(Self::Folder).ok_or_else(|| section.missing("url"));
        };
        let Some(cloud) = Cloud::of_scheme(scheme) else {
            let help = "give a folder's path, such as \"out\", or `s3://`, `gs://` or `az://`";
            return Err(section.error("url", "`files` takes no URL of this kind").with_help(help));
        };
        Address::read(section, cloud, rest).map(Self::Bucket)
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

/// Links are not followed.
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
