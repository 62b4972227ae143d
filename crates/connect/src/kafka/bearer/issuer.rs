//! Where a Kafka client's tokens come from.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bidtally_plan::{ConfigError, Secret, Section};
use jiff::Timestamp;
use url::Url;

use super::msk;
use crate::oauth::{self, Token};

const REREAD_EVERY: Duration = Duration::from_secs(2);
/// Claimed for a file's token that does not say when it expires. Each reading starts it again.
const UNKNOWN_LIFETIME: Duration = Duration::from_secs(3600);
/// The client counts microseconds in 64 bits, so a token that never expires is cut to this.
const LIFETIME_MAX: Duration = Duration::from_secs(365 * 86_400);
const ENDPOINT_KEYS: [&str; 4] =
    ["oauth_token_url", "oauth_client_id", "oauth_client_secret", "oauth_scope"];

pub enum Issuer {
    Endpoint(Endpoint),
    /// Another program keeps it fresh.
    File(PathBuf),
    Msk(msk::Signer),
}

/// Grants tokens for client credentials.
pub struct Endpoint {
    url: Url,
    client_id: String,
    client_secret: Secret,
    scope: Option<String>,
}

impl Issuer {
    pub fn read(section: &mut Section) -> Result<Self, ConfigError> {
        if let Some(path) = section.path("oauth_token_file")? {
            return match ENDPOINT_KEYS.iter().find(|key| section.contains(key)) {
                Some(key) => Err(section.error(key, "`oauth_token_file` takes this key's place")),
                None => Ok(Self::File(path)),
            };
        }
        let url = section.string("oauth_token_url")?;
        let url = url.ok_or_else(|| {
            section.missing("oauth_token_url").with_help("or set `oauth_token_file`")
        })?;
        let is_plain =
            |url: &Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
        let url = Url::parse(&url).ok().filter(is_plain).ok_or_else(|| {
            section.error("oauth_token_url", "expected an `https://` URL with no user or password")
        })?;

        Ok(Self::Endpoint(Endpoint {
            url,
            client_id: section.required_string("oauth_client_id")?,
            client_secret: Secret::new(section.required_string("oauth_client_secret")?),
            scope: section.string("oauth_scope")?,
        }))
    }

    /// A token, and when to ask for the next.
    pub fn issue(&self, timeout: Duration) -> Result<(Token, Timestamp), String> {
        match self {
            Self::Endpoint(endpoint) => {
                let token = wait(timeout, endpoint.ask(timeout));
                let token = token.map_err(|cause| format!("`oauth_token_url`: {cause}"))?;
                let renew_at = token.half_life();
                Ok((token, renew_at))
            }
            Self::File(path) => Ok((read_token(path)?, Timestamp::now() + REREAD_EVERY)),
            Self::Msk(signer) => {
                Ok((wait(timeout, signer.token())?, Timestamp::now() + msk::RENEW_EVERY))
            }
        }
    }
}

impl Endpoint {
    async fn ask(&self, timeout: Duration) -> Result<Token, String> {
        let secret = self.client_secret.expose();
        // As Kafka's own clients do by default, this sends the id and secret without escaping them.
        let request = oauth::client(timeout)?.post(self.url.clone());
        let request = request.basic_auth(&self.client_id, Some(secret));
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let masked = |cause: String| match secret {
            "" => cause,
            secret => cause.replace(secret, "***"),
        };
        within_its_claim(oauth::ask(request, &form).await.map_err(masked)?)
    }
}

fn read_token(path: &Path) -> Result<Token, String> {
    let text = oauth::read_file(path)?;
    let (text, now) = (text.trim(), Timestamp::now());
    let lifetime = if claimed_expiry(text).is_some() { LIFETIME_MAX } else { UNKNOWN_LIFETIME };
    let token = Token::new(text, now + lifetime).and_then(within_its_claim);
    token.map_err(|cause| format!("{}: {cause}", path.display()))
}

/// Brokers go by what the token itself says.
fn within_its_claim(mut token: Token) -> Result<Token, String> {
    token.expires_at = token.expires_at.min(claimed_expiry(&token.value).unwrap_or(Timestamp::MAX));
    if token.expires_at <= Timestamp::now() {
        return Err("the token has expired, by this machine's clock".into());
    }
    Ok(token)
}

/// The `exp` of a token that is a JWT.
fn claimed_expiry(token: &str) -> Option<Timestamp> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    Timestamp::from_second(claims["exp"].as_f64()? as i64).ok()
}

fn wait(
    timeout: Duration,
    call: impl Future<Output = Result<Token, String>>,
) -> Result<Token, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| format!("cannot start a client: {error}"))?;
    // Half of the timeout, so that whoever waits for Kafka hears this cause before giving up.
    let limit = timeout / 2;
    let outcome = runtime.block_on(async { tokio::time::timeout(limit, call).await });
    runtime.shutdown_background();
    outcome.unwrap_or_else(|_| Err(format!("no token came within {limit:?}")))
}
