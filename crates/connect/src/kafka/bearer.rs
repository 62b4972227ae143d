//! SASL/OAUTHBEARER: keeps each client supplied with a token that has not expired.
//!
//! librdkafka would ask for tokens only while a client is polled. An admin client and an idle sink
//! are not, and a slow issuer must not hold up a poll. So each client has a thread that hands
//! tokens in, and the clients of one table share each token.

mod issuer;
mod msk;
mod native;

use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use bidtally_plan::{ConfigError, Section};
use bidtally_store::lock;
use jiff::Timestamp;

use self::issuer::Issuer;
pub use self::native::KafkaClient;
use crate::oauth::Token;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// The keys that only `sasl = "oauthbearer"` takes.
pub const OAUTH_KEYS: [&str; 6] = [
    "oauth_token_file",
    "oauth_token_url",
    "oauth_client_id",
    "oauth_client_secret",
    "oauth_scope",
    "oauth_extensions",
];
/// The keys that only `sasl = "aws-msk-iam"` takes.
pub const MSK_KEYS: [&str; 4] = ["region", "access_key_id", "secret_access_key", "session_token"];

pub struct Bearer {
    issuer: Issuer,
    /// Names and values in turn, as librdkafka takes them.
    extensions: Vec<String>,
    held: Mutex<Option<Held>>,
}

/// What came of the last request for a token.
struct Held {
    /// The newest token, which outlasts failures for as long as it is valid.
    token: Option<Token>,
    failure: Option<String>,
    renew_at: Timestamp,
}

impl Bearer {
    pub fn read_oauth(section: &mut Section) -> Result<Self, ConfigError> {
        let issuer = Issuer::read(section)?;
        Ok(Self { issuer, extensions: read_extensions(section)?, held: Mutex::default() })
    }

    pub fn read_msk(section: &mut Section, brokers: &str) -> Result<Self, ConfigError> {
        let issuer = Issuer::Msk(msk::Signer::read(section, brokers)?);
        Ok(Self { issuer, extensions: Vec::new(), held: Mutex::default() })
    }

    /// Starts the client's thread, which ends soon after the client does.
    pub fn supply(
        self: &Arc<Self>,
        client: Weak<impl KafkaClient>,
        timeout: Duration,
    ) -> Result<(), String> {
        let bearer = self.clone();
        let work = move || {
            let mut handed = None;
            while client.strong_count() > 0 {
                let token = bearer.token(timeout);
                if handed.as_ref() != Some(&token)
                    && let Some(client) = client.upgrade()
                {
                    native::hand_in(&*client, &token, &bearer.extensions);
                    handed = Some(token);
                }
                thread::sleep(LOOK_EVERY);
            }
        };
        let spawned = thread::Builder::new().name("kafka token".into()).spawn(work);
        spawned.map(drop).map_err(|error| format!("cannot start a thread: {error}"))
    }

    fn token(&self, timeout: Duration) -> Result<Token, String> {
        let mut guard = lock(&self.held);
        let held = match guard.take() {
            Some(held) if Timestamp::now() < held.renew_at => guard.insert(held),
            before => guard.insert(self.renew(before, timeout)),
        };
        let valid = held.token.clone().filter(|token| Timestamp::now() < token.expires_at);
        valid.ok_or_else(|| held.failure.clone().unwrap_or_else(|| "it has expired".into()))
    }

    fn renew(&self, before: Option<Held>, timeout: Duration) -> Held {
        let failure = match self.issuer.issue(timeout) {
            Ok((token, renew_at)) => return Held { token: Some(token), failure: None, renew_at },
            Err(failure) => failure,
        };
        let (token, told) = before.map_or((None, None), |held| (held.token, held.failure));
        // With no token at all, each client's owner reports the failure.
        if token.is_some() && told.as_ref() != Some(&failure) {
            tracing::warn!("kafka: cannot renew the token: {failure}");
        }
        Held { token, failure: Some(failure), renew_at: Timestamp::now() + RETRY_AFTER }
    }
}

/// RFC 7628 says what an extension may hold.
fn read_extensions(section: &mut Section) -> Result<Vec<String>, ConfigError> {
    let (mut table, mut extensions) = (section.table("oauth_extensions")?, Vec::new());
    for name in table.keys() {
        let value = table.required_string(&name)?;
        if name.is_empty() || name == "auth" || !name.bytes().all(|it| it.is_ascii_alphabetic()) {
            return Err(table.error(&name, "an extension's name is letters, and is not `auth`"));
        }
        if value.is_empty() || !value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return Err(table.error(&name, "an extension's value is printable ASCII"));
        }
        extensions.extend([name, value]);
    }
    Ok(extensions)
}
