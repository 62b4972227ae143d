//! How a command reaches a running server's API.

use anyhow::{Result, anyhow};
use bidtally_client::http::{Call, Reply};
use serde_json::Value;

#[derive(clap::Args)]
pub struct Remote {
    /// The API listener
    #[arg(long, value_name = "URL", env = "BIDTALLY_API", hide_env_values = true)]
    #[arg(default_value = "http://127.0.0.1:8081")]
    api: String,

    /// A token with the admin scope, or for `status` and `query` the read scope
    #[arg(long, value_name = "TOKEN", env = "BIDTALLY_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

impl Remote {
    /// `path` is what follows `/v1/`.
    pub fn call(&self, method: &str, path: &str) -> Call {
        let url = format!("{}/v1/{path}", self.api.trim_end_matches('/'));
        let call = Call::new(method, url);
        match self.token.as_deref().filter(|token| !token.is_empty()) {
            Some(token) => call.token(token),
            None => call,
        }
    }
}

/// The JSON of a reply that is a success.
pub fn json_of(reply: &Reply) -> Result<Value> {
    if reply.is_success() { reply.json() } else { Err(refusal(reply)) }
}

pub fn refusal(reply: &Reply) -> anyhow::Error {
    let hint = if reply.status == 401 { " (use --token or BIDTALLY_TOKEN)" } else { "" };
    anyhow!("the API answered {}{hint}", reply.describe())
}

/// A server's words, made safe for a terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|it| if it.is_control() { ' ' } else { it }).collect()
}
