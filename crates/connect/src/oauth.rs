//! Asks a server for an OAuth token. No error holds a token or a secret.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, RequestBuilder};
use serde_json::Value;

const ANSWER_BYTES_MAX: usize = 1 << 20;
const WORDS_BYTES_MAX: usize = 300;
/// The lifetime of a token whose server does not say how long it lasts.
const USUAL_LIFETIME: Duration = Duration::from_secs(300);
/// A token that is said to last longer is renewed all the same.
const LIFETIME_MAX: Duration = Duration::from_secs(86_400);

/// It has no `Debug`, since it is a secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    pub value: String,
    pub expires_at: Timestamp,
}

impl Token {
    /// Refuses text that could not go in a header.
    pub fn new(value: &str, expires_at: Timestamp) -> Result<Self, String> {
        if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("the token is empty, or is not one word of ASCII".into());
        }
        Ok(Self { value: value.into(), expires_at })
    }

    /// When half of the life that it now has is over.
    pub fn half_life(&self) -> Timestamp {
        let now = Timestamp::now();
        now + now.duration_until(self.expires_at) / 2
    }
}

/// A client that follows no redirection, which would take a secret elsewhere.
pub fn client(timeout: Duration) -> Result<Client, String> {
    crate::install_tls_provider();
    let client = Client::builder().timeout(timeout).redirect(reqwest::redirect::Policy::none());
    client.build().map_err(|error| root_cause(&error))
}

/// Posts a form to a token endpoint, and reads its answer as RFC 6749 defines it.
pub async fn ask(request: RequestBuilder, form: &[(&str, &str)]) -> Result<Token, String> {
    let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
    let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    let asked_at = Timestamp::now();
    let answer = fetch(request.header(ACCEPT, "application/json").body(form)).await?;
    let answer: Value = serde_json::from_str(&answer).unwrap_or_default();
    let value = answer["access_token"].as_str().ok_or("the answer has no `access_token`")?;
    // Some servers send the number as a string.
    let seconds = &answer["expires_in"];
    let seconds = seconds.as_u64().or_else(|| seconds.as_str()?.parse().ok());
    let lifetime = seconds.map_or(USUAL_LIFETIME, Duration::from_secs);
    Token::new(value, asked_at + lifetime.min(LIFETIME_MAX))
}

/// The body of a successful answer, or else the server's reason.
pub async fn fetch(request: RequestBuilder) -> Result<String, String> {
    let failed = |error: reqwest::Error| root_cause(&error.without_url());
    let (mut answer, mut body) = (request.send().await.map_err(failed)?, Vec::new());
    while let Some(piece) = answer.chunk().await.map_err(failed)? {
        body.extend_from_slice(&piece);
        if body.len() > ANSWER_BYTES_MAX {
            return Err("the answer is over 1 MiB".into());
        }
    }
    if answer.status().is_success() {
        return Ok(String::from_utf8_lossy(&body).into_owned());
    }
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let reasons = [&body["error"], &body["error_description"], &body["error"]["message"]];
    // Further lines hold ids and times, which would make each repeat look like news.
    let reasons = reasons.into_iter().filter_map(|reason| reason.as_str()?.lines().next());
    let words = reasons.fold(answer.status().to_string(), |words, more| words + ": " + more);
    Err(words[..words.floor_char_boundary(WORDS_BYTES_MAX)].replace(char::is_control, " "))
}

/// The text of a file that holds a token or credentials.
pub fn read_file(path: &Path) -> Result<String, String> {
    std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&cause| cause.source()).last().unwrap_or(error).to_string()
}
