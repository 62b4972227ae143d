//! Which bucket, in which cloud, and under which prefix.

use bidtally_plan::{ConfigError, Section};
use object_store::path::Path;

use super::options::Options;
use crate::files::location::Keys;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::files) enum Cloud {
    S3,
    Google,
    Azure,
}

impl Cloud {
    pub fn of_scheme(scheme: &str) -> Option<Self> {
        [Self::S3, Self::Google, Self::Azure].into_iter().find(|cloud| cloud.scheme() == scheme)
    }

    fn scheme(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Google => "gs",
            Self::Azure => "az",
        }
    }
}

#[derive(Clone)]
pub(in crate::files) struct Address {
    pub cloud: Cloud,
    pub bucket: String,
    pub prefix: Path,
    pub options: Options,
}

impl Address {
    /// `rest` is what follows the URL's `://`.
    pub fn read(
        section: &mut Section,
        keys: Keys,
        cloud: Cloud,
        rest: &str,
    ) -> Result<Self, ConfigError> {
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.contains(['@', ':']) || rest.contains(['?', '*']) {
            let mut help = format!("keys and the endpoint go in `{}`", keys.options);
            if keys.user == "files" {
                help += ", and a source's pattern in `glob`";
            }
            let message = "a bucket's URL holds only its name and a prefix";
            return Err(section.error(keys.url, message).with_help(help));
        }
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
        if !bucket.starts_with(char::is_alphanumeric) || !bucket.chars().all(is_allowed) {
            let message = "a bucket's name has only letters, digits, `.`, `-` and `_`";
            return Err(section.error(keys.url, message));
        }
        let Ok(prefix) = Path::parse(prefix) else {
            let message = "a prefix cannot hold `//`, `.`, `..` or a control character";
            return Err(section.error(keys.url, message));
        };
        let options = Options::read(section.table(keys.options)?, cloud)?;
        Ok(Self { cloud, bucket: bucket.into(), prefix, options })
    }

    pub fn url(&self) -> String {
        let url = format!("{}://{}/{}", self.cloud.scheme(), self.bucket, self.prefix);
        url.trim_end_matches('/').to_owned()
    }
}
