//! Google's workload identity federation, which an `external_account` file describes (AIP-4117).
//!
//! A token from another issuer is exchanged for one of Google's, and that perhaps for a service
//! account's.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use object_store::CredentialProvider;
use object_store::gcp::GcpCredential;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::oauth::{self, Token};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Federation {
    account: Account,
    client: reqwest::Client,
    /// The last token, and when to ask for another.
    held: Mutex<Option<(Arc<GcpCredential>, Timestamp)>>,
}

#[derive(Deserialize)]
struct Account {
    audience: String,
    subject_token_type: String,
    token_url: String,
    credential_source: Source,
    service_account_impersonation_url: Option<String>,
    workforce_pool_user_project: Option<String>,
}

/// Where the other issuer's token is.
#[derive(Deserialize)]
struct Source {
    file: Option<PathBuf>,
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    format: Option<Format>,
    /// Only a source on AWS has it, and there `url` means something else.
    environment_id: Option<String>,
}

#[derive(Deserialize)]
struct Format {
    /// If the token is a member of a JSON object, its name.
    subject_token_field_name: Option<String>,
}

impl Federation {
    pub fn new(document: Value) -> Result<Self, String> {
        let account: Account = serde_json::from_value(document).map_err(|it| it.to_string())?;
        let Source { file, url, environment_id, .. } = &account.credential_source;
        if environment_id.is_some() || file.is_none() && url.is_none() {
            return Err("an `external_account` must take its token from a file or a URL, and not \
                        from AWS, a program or a certificate; make one with \
                        `--credential-source-file`, or use a service account's key"
                .into());
        }
        Ok(Self { account, client: oauth::client(TIMEOUT)?, held: Mutex::default() })
    }

    async fn token(&self) -> Result<Token, String> {
        let Account { audience, subject_token_type, token_url, .. } = &self.account;
        let subject = self.subject_token().await?;
        let project = self.account.workforce_pool_user_project.as_ref();
        let options = project.map(|project| json!({ "userProject": project }).to_string());
        let mut form = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("audience", audience),
            ("scope", SCOPE),
            ("subject_token_type", subject_token_type),
            ("subject_token", &subject),
        ];
        form.extend(options.as_deref().map(|options| ("options", options)));
        let token = oauth::ask(self.client.post(token_url), &form).await.map_err(|cause| {
            format!("the token was not exchanged: {}", cause.replace(&subject, "***"))
        })?;
        let Some(url) = &self.account.service_account_impersonation_url else { return Ok(token) };
        let impersonated = self.impersonate(url, &token).await;
        impersonated.map_err(|cause| format!("cannot act as its service account: {cause}"))
    }

    /// It is read each time, since the platform replaces it before it expires.
    async fn subject_token(&self) -> Result<String, String> {
        let Source { file, url, headers, format, .. } = &self.account.credential_source;
        let text = match file {
            Some(path) => oauth::read_file(path)?,
            None => {
                let request = self.client.get(url.as_deref().unwrap_or_default());
                let request = headers.iter().fold(request, |it, (name, to)| it.header(name, to));
                let fetched = oauth::fetch(request).await;
                fetched.map_err(|cause| format!("`credential_source` gave no token: {cause}"))?
            }
        };
        let token = match format.as_ref().and_then(|it| it.subject_token_field_name.as_ref()) {
            None => text.trim().to_owned(),
            Some(name) => {
                let document: Value = serde_json::from_str(&text).unwrap_or_default();
                document[name].as_str().unwrap_or_default().to_owned()
            }
        };
        if token.is_empty() { Err("`credential_source` gave no token".into()) } else { Ok(token) }
    }

    async fn impersonate(&self, url: &str, token: &Token) -> Result<Token, String> {
        let request = self.client.post(url).bearer_auth(&token.value);
        let request = request.header(CONTENT_TYPE, "application/json");
        let answer = oauth::fetch(request.body(json!({ "scope": [SCOPE] }).to_string())).await?;
        let answer: Value = serde_json::from_str(&answer).unwrap_or_default();
        let expires_at = answer["expireTime"].as_str().and_then(|time| time.parse().ok());
        let (value, expires_at) = (answer["accessToken"].as_str().zip(expires_at))
            .ok_or("the answer lacks `accessToken` or `expireTime`")?;
        Token::new(value, expires_at)
    }
}

#[async_trait]
impl CredentialProvider for Federation {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        let mut held = self.held.lock().await;
        if let Some((credential, _)) = held.as_ref().filter(|(_, due)| Timestamp::now() < *due) {
            return Ok(credential.clone());
        }
        let token = self.token().await.map_err(|cause| object_store::Error::Generic {
            store: "GCS",
            source: Box::new(LoginFailed(cause)),
        })?;
        let due = token.half_life();
        Ok(held.insert((Arc::new(GcpCredential { bearer: token.value }), due)).0.clone())
    }
}

/// The client wants it of every provider. It shows no token.
impl fmt::Debug for Federation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Federation")
    }
}

/// A failure that is already in words for the user, and is not the bucket's.
#[derive(Debug, thiserror::Error)]
#[error("cannot log in with the `external_account`: {0}")]
pub(super) struct LoginFailed(String);
