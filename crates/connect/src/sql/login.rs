//! The keys that say how to reach a database: `url` with its TLS parameters, `password`, `timeout`.

use std::path::PathBuf;
use std::time::Duration;

use bidtally_plan::{ConfigError, Secret, Section};
use percent_encoding::percent_decode_str;

const TIMEOUT_MAX: Duration = Duration::from_secs(3600);
const CONNECT_TIMEOUT_MAX: Duration = Duration::from_secs(10);

pub(crate) struct Login {
    /// The URL up to its parameters. It may hold a password.
    pub base: Secret,
    /// The parameters that are not about TLS, still percent-encoded.
    pub parameters: Vec<(String, Secret)>,
    /// Takes the place of the URL's password.
    pub password: Option<Secret>,
    pub tls: Tls,
    /// How long each call may take.
    pub timeout: Duration,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tls {
    pub mode: TlsMode,
    pub ca_file: Option<PathBuf>,
    /// The client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TlsMode {
    Disable,
    /// Encrypts if the server can, and trusts any certificate.
    #[default]
    Prefer,
    /// Trusts any certificate.
    Require,
    /// Trusts a certificate for any name, if a known authority signed it.
    VerifyCa,
    VerifyFull,
}

impl Login {
    /// The first scheme is the one to suggest.
    pub fn read(section: &mut Section, schemes: &[&str]) -> Result<Self, ConfigError> {
        let url = section.required_string("url")?;
        let rest = url.split_once("://").filter(|(scheme, _)| schemes.contains(scheme));
        let Some((_, rest)) = rest else {
            let help = format!("write it like \"{}://USER:PASSWORD@HOST/DATABASE\"", schemes[0]);
            return Err(section.error("url", "this is not a database's URL").with_help(help));
        };
        // Part of such a password would pass for the host or the database, and be logged.
        if rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(['@', '/', '?', '#'])) {
            return Err(section
                .error("url", "the URL has a stray `@`, or a `/`, `?` or `#` before its `@`")
                .with_help("percent-encode it, or give the password in the key `password`"));
        }

        let (base, query) = url.split_once('?').unwrap_or((&url, ""));
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let mut parameters = pairs.map(|(name, value)| (name.into(), Secret::new(value))).collect();
        let tls = Tls::take_from(&mut parameters, section)?;
        let timeout = section.duration_or_default("timeout")?;
        if !(Duration::from_secs(1)..=TIMEOUT_MAX).contains(&timeout) {
            return Err(section.error("timeout", "`timeout` must be from 1s to 1h"));
        }
        let password = section.secret("password")?;
        Ok(Self { base: Secret::new(base), parameters, password, tls, timeout })
    }

    pub fn connect_timeout(&self) -> Duration {
        self.timeout.min(CONNECT_TIMEOUT_MAX)
    }
}

impl Tls {
    /// Reads PostgreSQL's spellings and MySQL's alike.
    fn take_from(
        parameters: &mut Vec<(String, Secret)>,
        section: &Section,
    ) -> Result<Self, ConfigError> {
        let mut take = |names: &[&str]| {
            let is_named = |(name, _): &mut (String, Secret)| {
                names.contains(&name.to_lowercase().replace(['-', '_'], "").as_str())
            };
            parameters.extract_if(.., is_named).last().map(|(_, value)| decode(value.expose()))
        };
        let (mode, authority) = (take(&["sslmode"]), take(&["sslrootcert", "sslca"]));
        let identity = match (take(&["sslcert"]), take(&["sslkey"])) {
            (Some(cert), Some(key)) => Some((section.resolve(cert), section.resolve(key))),
            (None, None) => None,
            _ => return Err(section.error("url", "`sslcert` and `sslkey` go together")),
        };
        let mode = match mode.map(|mode| mode.to_lowercase().replace('_', "-")).as_deref() {
            None if authority.is_some() => TlsMode::VerifyFull,
            None => TlsMode::Prefer,
            Some("disable" | "disabled") => TlsMode::Disable,
            // Whoever names an authority expects it to be asked.
            Some("prefer" | "preferred" | "require" | "required") if authority.is_some() => {
                TlsMode::VerifyCa
            }
            Some("prefer" | "preferred") => TlsMode::Prefer,
            Some("require" | "required") => TlsMode::Require,
            Some("verify-ca") => TlsMode::VerifyCa,
            Some("verify-full" | "verify-identity") => TlsMode::VerifyFull,
            Some(_) => {
                let help = "use `disable`, `prefer`, `require`, `verify-ca` or `verify-full`";
                return Err(section.error("url", "unknown `sslmode`").with_help(help));
            }
        };
        let ca_file = authority.filter(|name| name != "system").map(|name| section.resolve(name));
        if mode == TlsMode::VerifyCa && ca_file.is_none() {
            let help = "name a CA file in `sslrootcert`, or use `sslmode=verify-full`";
            let message = "anyone can get a certificate that a public authority has signed";
            return Err(section.error("url", message).with_help(help));
        }
        Ok(Self { mode, ca_file, identity })
    }

    /// Names a file that cannot be read, which the clients' own errors do not.
    pub fn check_files(&self) -> Result<(), String> {
        let open = |what: &str, path: &PathBuf| match std::fs::File::open(path) {
            Ok(_) => Ok(()),
            Err(error) => Err(format!("cannot read {what}: {error}")),
        };
        if self.mode == TlsMode::Disable {
            return Ok(());
        }
        if let Some(path) = &self.ca_file {
            open(&format!("the CA file {}", path.display()), path)?;
        }
        // A slip can put the key itself in place of its path.
        let Some((cert, key)) = &self.identity else { return Ok(()) };
        open("the file in `sslcert`", cert).and(open("the file in `sslkey`", key))
    }
}

pub(crate) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
