//! How to reach a stream, and the calls that both the source and the sink make.

use std::error::Error;
use std::time::Duration;

use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::config::Credentials;
use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use bidtally_connector::{SinkError, SourceError};
use bidtally_plan::{ConfigError, Section};
use tokio::runtime::Runtime;

use super::clock::ServerClock;
use crate::streaming;

pub struct Settings {
    pub stream: String,
    pub timeout: Duration,
    region: Option<String>,
    endpoint: Option<String>,
    profile: Option<String>,
    credentials: Option<Credentials>,
}

/// A client for one stream, and the runtime that its calls run on.
pub struct Connection {
    pub client: Client,
    pub stream: String,
    pub runtime: Runtime,
    pub clock: ServerClock,
}

/// What a stream says of itself.
pub struct Summary {
    /// No other stream has it, nor does this one if it is made again.
    pub id: String,
    pub retention_ms: i64,
}

/// A call that failed.
pub struct Failure {
    /// The error's code, if Kinesis answered. It tells a passing failure from a lasting one.
    pub code: Option<String>,
    pub cause: String,
}

impl From<Failure> for SinkError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure.cause)
    }
}

impl From<Failure> for SourceError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure.cause)
    }
}

impl Settings {
    pub fn read(section: &mut Section) -> Result<Self, ConfigError> {
        let url = section.required_string("url")?;
        let Some(stream) = url.strip_prefix("kinesis://").filter(|name| is_name(name)) else {
            let help = "write it as \"kinesis://STREAM\"; a name is 1 to 128 letters, digits, `.`, `_` and `-`";
            return Err(section.error("url", "this is not a Kinesis stream's URL").with_help(help));
        };
        let region = section.string("region")?;
        if region.as_deref().is_some_and(|region| !is_name(region)) {
            return Err(section.error("region", "a region looks like \"us-east-1\""));
        }
        let endpoint = section.string("endpoint")?;
        if endpoint.as_deref().is_some_and(|endpoint| !is_endpoint(endpoint)) {
            let message = "an endpoint looks like \"https://HOST:PORT\", with no user or query";
            return Err(section.error("endpoint", message));
        }
        Ok(Self {
            stream: stream.into(),
            timeout: streaming::timeout(section)?,
            region,
            endpoint,
            profile: section.string("profile")?,
            credentials: streaming::aws_keys(section)?.map(|keys| {
                Credentials::new(keys.key_id, keys.secret_key, keys.token, None, "config")
            }),
        })
    }

    /// Where the stream is, in words.
    pub fn place(&self) -> String {
        let region = self.region.as_ref().map_or(String::new(), |it| format!(" in {it}"));
        let endpoint = self.endpoint.as_ref().map_or(String::new(), |it| format!(" at {it}"));
        format!("kinesis://{}{region}{endpoint}", self.stream)
    }

    pub fn connect(&self) -> Result<Connection, String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime =
            runtime.map_err(|error| format!("cannot start the Kinesis client: {error}"))?;
        let http = aws_smithy_http_client::Builder::new()
            .tls_provider(Provider::Rustls(CryptoMode::Ring))
            .build_https();
        let timeouts = TimeoutConfig::builder().operation_timeout(self.timeout).build();
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(http.clone())
            .timeout_config(timeouts);
        if let Some(region) = &self.region {
            loader = loader.region(Region::new(region.clone()));
        }
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        if let Some(credentials) = &self.credentials {
            loader = loader.credentials_provider(credentials.clone());
        }
        let shared = runtime.block_on(loader.load());
        if shared.region().is_none() {
            return Err("no AWS region is known: set `region`, or AWS_REGION".into());
        }
        // Set on the loader, it would also be where a role is assumed.
        let mut config = aws_sdk_kinesis::config::Builder::from(&shared);
        if let Some(endpoint) = &self.endpoint {
            config = config.endpoint_url(endpoint);
        }
        if let (Some(profile), None) = (&self.profile, &self.credentials) {
            let providers = ProviderConfig::without_region()
                .with_behavior_version(Some(BehaviorVersion::latest()))
                .with_http_client(http)
                .with_region(shared.region().cloned());
            config = config.credentials_provider(profile_credentials(profile, &providers));
        }
        let clock = ServerClock::default();
        let client = Client::from_conf(config.interceptor(clock.clone()).build());
        Ok(Connection { client, stream: self.stream.clone(), runtime, clock })
    }
}

/// The usual chain without the keys in the environment, which would otherwise come first. Amazon's
/// command line leaves them out for `--profile` too.
fn profile_credentials(name: &str, config: &ProviderConfig) -> CredentialsProviderChain {
    let profile = ProfileFileCredentialsProvider::builder().configure(config).profile_name(name);
    let web_identity = WebIdentityTokenCredentialsProvider::builder().configure(config);
    let instance = ImdsCredentialsProvider::builder().configure(config);
    CredentialsProviderChain::first_try("Profile", profile.build())
        .or_else("WebIdentityToken", web_identity.build())
        .or_else("EcsContainer", EcsCredentialsProvider::builder().configure(config).build())
        .or_else("Ec2InstanceMetadata", instance.build())
}

pub async fn summarize(Connection { client, stream, .. }: &Connection) -> Result<Summary, Failure> {
    let answer = client.describe_stream_summary().stream_name(stream).send().await;
    let answer = answer.map_err(|error| failure("describe", stream, &error))?;
    let unanswered = || Failure { code: None, cause: "Kinesis described no stream".into() };
    let summary = answer.stream_description_summary().ok_or_else(unanswered)?;
    let made_at_ms = summary.stream_creation_timestamp().as_nanos() / 1_000_000;
    Ok(Summary {
        id: format!("{} made at {made_at_ms}", summary.stream_arn()),
        retention_ms: i64::from(summary.retention_period_hours()) * 3_600_000,
    })
}

/// Words for a call that failed. The SDK's own are only "service error" or "dispatch failure".
pub fn failure(verb: &str, stream: &str, error: &(impl Error + ProvideErrorMetadata)) -> Failure {
    let cause = match (error.code(), error.message()) {
        (Some(code), Some(message)) => format!("{code}: {message}"),
        (Some(code), None) => code.into(),
        (None, _) => {
            let causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
            causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
        }
    };
    let cause = format!("cannot {verb} the stream `{stream}`: {cause}");
    Failure { code: error.code().map(str::to_owned), cause }
}

fn is_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=128).contains(&name.len()) && name.bytes().all(is_allowed)
}

fn is_endpoint(text: &str) -> bool {
    let is_http = |url: url::Url| matches!(url.scheme(), "http" | "https");
    !text.contains(['@', '?']) && url::Url::parse(text).is_ok_and(is_http)
}
