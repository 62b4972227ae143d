//! Tokens for Amazon MSK with IAM. Each is a URL, signed with AWS's Signature Version 4.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bidtally_plan::{ConfigError, Section};
use jiff::Timestamp;
use object_store::aws::AwsCredential;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::{digest, hmac};

use crate::files::aws_credentials;
use crate::hex;
use crate::oauth::Token;

/// A token dies with a role's credentials, which may have only five minutes left when they come.
pub const RENEW_EVERY: Duration = Duration::from_secs(240);
const LIFETIME: Duration = Duration::from_secs(900);
const SERVICE: &str = "kafka-cluster";
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Signer {
    region: Option<String>,
    /// The config's keys. Without them, the environment or the machine's role has some.
    keys: Option<Arc<AwsCredential>>,
}

impl Signer {
    pub fn read(section: &mut Section, brokers: &str) -> Result<Self, ConfigError> {
        let region = section.string("region")?;
        if region.as_deref().is_some_and(|region| !is_region(region)) {
            return Err(section.error("region", "a region looks like \"us-east-1\""));
        }
        let keys = crate::streaming::aws_keys(section)?.map(Arc::new);
        Ok(Self { region: region.or_else(|| region_in(brokers).map(str::to_owned)), keys })
    }

    pub async fn token(&self) -> Result<Token, String> {
        let of_environment = ["AWS_REGION", "AWS_DEFAULT_REGION"]
            .iter()
            .find_map(|name| std::env::var(name).ok().filter(|region| is_region(region)));
        let region = self.region.clone().or(of_environment);
        let region = region.ok_or("no AWS region is known: set `region`, or AWS_REGION")?;
        let keys = match &self.keys {
            Some(keys) => keys.clone(),
            None => aws_credentials(&region).await?,
        };
        let now = Timestamp::now();
        Token::new(&URL_SAFE_NO_PAD.encode(signed_url(&keys, &region, now)), now + LIFETIME)
    }
}

fn is_region(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// MSK's brokers have names that end in `.REGION.amazonaws.com`.
fn region_in(brokers: &str) -> Option<&str> {
    let (_, region) = brokers.split_once(".amazonaws.com")?.0.rsplit_once('.')?;
    (is_region(region) && region.contains('-')).then_some(region)
}

fn signed_url(keys: &AwsCredential, region: &str, now: Timestamp) -> String {
    let host = format!("kafka.{region}.amazonaws.com");
    let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
    let scope = [&time[..8], region, SERVICE, "aws4_request"];
    let credential = format!("{}/{}", keys.key_id, scope.join("/"));
    let seconds = LIFETIME.as_secs().to_string();
    // The signature needs them in the order of their names.
    let parameters = [
        ("Action", Some("kafka-cluster:Connect")),
        ("X-Amz-Algorithm", Some(ALGORITHM)),
        ("X-Amz-Credential", Some(&credential)),
        ("X-Amz-Date", Some(&time)),
        ("X-Amz-Expires", Some(&seconds)),
        ("X-Amz-Security-Token", keys.token.as_deref()),
        ("X-Amz-SignedHeaders", Some("host")),
    ];
    let pairs = parameters.into_iter().filter_map(|(name, value)| {
        Some(format!("{name}={}", utf8_percent_encode(value?, ESCAPED)))
    });
    let query = pairs.collect::<Vec<_>>().join("&");

    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", sha256(""));
    let text = format!("{ALGORITHM}\n{time}\n{}\n{}", scope.join("/"), sha256(&request));
    let secret = format!("AWS4{}", keys.secret_key).into_bytes();
    let signature = scope.into_iter().chain([text.as_str()]).fold(secret, |key, part| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
    });
    // The broker takes the client's name from here, and leaves it out of the signature.
    format!("https://{host}/?{query}&X-Amz-Signature={}&User-Agent=bidtally", hex(&signature))
}

fn sha256(text: &str) -> String {
    hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_in_a_brokers_name() {
        for (brokers, region) in [
            ("b-1.ads.a1b2c3.c2.kafka.eu-west-1.amazonaws.com:9098,b:1", Some("eu-west-1")),
            ("boot-a1.c1.kafka-serverless.cn-north-1.amazonaws.com.cn:9098", Some("cn-north-1")),
            ("ads-1.elb.amazonaws.com:9098", None),
            ("kafka.internal:9098", None),
        ] {
            assert_eq!(region_in(brokers), region);
        }
    }
}
