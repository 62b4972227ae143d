//! A bucket's `options`, and the client that they and the environment describe.

use std::sync::Arc;
use std::time::Duration;

use bidtally_plan::{ConfigError, Secret, Section};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleConfigKey;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};

use super::{Address, Cloud, google, logins};

/// The client's own retries. The engine tries again after them, and shows the failure meanwhile.
const RETRIES_MAX: usize = 3;
const RETRY_FOR: Duration = Duration::from_secs(15);

/// Settings of `object_store`, by its names for them.
#[derive(Clone)]
pub(in crate::files) struct Options(Vec<(String, Secret)>);

impl Options {
    pub(super) fn read(mut table: Section, cloud: Cloud) -> Result<Self, ConfigError> {
        let mut options = Vec::new();
        for key in table.keys() {
            let Some(name) = canonical(cloud, &key) else {
                let help = format!("the usual ones are {}", usual_keys(cloud));
                return Err(table.error(&key, format!("unknown option `{key}`")).with_help(help));
            };
            let value = match table.bool(&key) {
                Ok(Some(truth)) => truth.to_string(),
                _ => table.required_string(&key)?,
            };
            if let Some(fault) = fault_in(&name, &value) {
                return Err(table.error(&key, format!("`{key}` {fault}")));
            }
            options.push((name, Secret::new(value)));
        }
        Ok(Self(options))
    }

    pub fn endpoint(&self) -> Option<&str> {
        let endpoint = self.0.iter().rfind(|(name, _)| is_endpoint(name));
        endpoint.map(|(_, url)| url.expose().trim_end_matches('/'))
    }

    pub fn has_conditional_puts(&self) -> bool {
        self.get(S3Key::ConditionalPut.as_ref()).is_none_or(|mode| mode.trim() != "disabled")
    }

    /// Takes the secrets out of a server's or a client's words.
    pub(super) fn masked(&self, text: String) -> String {
        let is_secret = |name: &str| ["key", "token", "secret", "proxy"].map(|w| name.contains(w));
        let secrets = self.0.iter().filter(|(name, _)| is_secret(name).contains(&true));
        let secrets = secrets.map(|(_, value)| value.expose()).filter(|value| value.len() > 5);
        secrets.fold(text, |text, secret| text.replace(secret, "***"))
    }

    pub(super) fn get(&self, wanted: &str) -> Option<&str> {
        self.0.iter().rfind(|(name, _)| name == wanted).map(|(_, value)| value.expose())
    }

    /// These options, after those of the environment's settings that do not conflict with them.
    fn with_environment(&self, cloud: Cloud) -> Result<Self, String> {
        let prefix = match cloud {
            Cloud::S3 => "AWS_",
            Cloud::Google => "GOOGLE_",
            Cloud::Azure => "AZURE_",
        };
        let mut found = Vec::new();
        for (variable, value) in std::env::vars_os() {
            let (Ok(variable), Ok(value)) = (variable.into_string(), value.into_string()) else {
                continue;
            };
            let is_read = variable.starts_with(prefix) || variable == "IDENTITY_ENDPOINT";
            let name = canonical(cloud, &variable.to_ascii_lowercase());
            let Some(name) = name.filter(|_| is_read && !value.is_empty()) else { continue };
            found.push((variable, name, value));
        }
        let theirs: Vec<_> = found.iter().map(|(_, name, value)| (&**name, &**value)).collect();
        let ours: Vec<_> = self.0.iter().map(|(name, value)| (&**name, value.expose())).collect();
        let mut all = Vec::new();
        for (variable, name, value) in &found {
            let has_endpoint = self.endpoint().is_some() && is_endpoint(name);
            if has_endpoint || !logins::may_join(cloud, name, &theirs, &ours) {
                continue;
            }
            if let Some(fault) = fault_in(name, value) {
                return Err(format!("the environment's {variable} {fault}"));
            }
            all.push((name.clone(), Secret::new(value.as_str())));
        }
        let mut all = Self([all, self.0.clone()].concat());
        if all.0.iter().any(|(name, url)| is_endpoint(name) && url.expose().starts_with("http:")) {
            all.0.insert(0, ("allow_http".into(), Secret::new("true")));
        }
        Ok(all)
    }

    pub(super) fn typed<K: std::str::FromStr>(&self) -> impl Iterator<Item = (K, &str)> {
        self.0.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value.expose())))
    }
}

/// Makes a client, which has not yet called anyone.
pub(super) fn client(address: &Address) -> Result<Arc<dyn ObjectStore>, String> {
    crate::install_tls_provider();
    let options = address.options.with_environment(address.cloud)?;
    let (bucket, retry) = (&address.bucket, retry());
    let built = match address.cloud {
        Cloud::S3 => s3(&options)?.with_bucket_name(bucket).with_retry(retry).build().map(shared),
        Cloud::Google => {
            let builder = google::builder(&options)?;
            builder.with_bucket_name(bucket).with_retry(retry).build().map(shared)
        }
        Cloud::Azure => {
            let builder = MicrosoftAzureBuilder::new();
            let builder =
                options.typed().fold(builder, |builder, (key, to)| builder.with_config(key, to));
            builder.with_container_name(bucket).with_retry(retry).build().map(shared)
        }
    };
    built.map_err(|error| options.masked(error.to_string()))
}

/// The credentials that a bucket on S3 would have with no keys in `options`, for another service.
#[cfg(feature = "kafka")]
pub(crate) async fn aws_credentials(
    region: &str,
) -> Result<Arc<object_store::aws::AwsCredential>, String> {
    let options = Options(vec![(S3Key::Region.as_ref().into(), Secret::new(region))]);
    crate::install_tls_provider();
    let options = options.with_environment(Cloud::S3)?;
    let reworded = |words: String| words.replace("`options`", "the config");
    // No call is made to this bucket, but a client must have one.
    let address = Address { cloud: Cloud::S3, bucket: "none".into(), prefix: "".into(), options };
    let failed = |error| reworded(super::errors::explain(&address, &error).to_string());
    let builder = s3(&address.options).map_err(reworded)?.with_bucket_name(&address.bucket);
    let client = builder.with_retry(retry()).build().map_err(failed)?;
    client.credentials().get_credential().await.map_err(failed)
}

fn retry() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..Default::default() };
    RetryConfig { backoff, max_retries: RETRIES_MAX, retry_timeout: RETRY_FOR }
}

fn s3(options: &Options) -> Result<AmazonS3Builder, String> {
    refuse_disabled_metadata(options)?;
    Ok(options.typed().fold(AmazonS3Builder::new(), |it, (key, to)| it.with_config(key, to)))
}

fn shared(store: impl ObjectStore) -> Arc<dyn ObjectStore> {
    Arc::new(store)
}

/// AWS's own tools heed this variable, and `object_store` does not.
fn refuse_disabled_metadata(options: &Options) -> Result<(), String> {
    let variable = std::env::var("AWS_EC2_METADATA_DISABLED").unwrap_or_default();
    let has = |key: S3Key| options.get(key.as_ref()).is_some();
    let has_other_way = has(S3Key::AccessKeyId)
        || has(S3Key::SecretAccessKey)
        || has(S3Key::ContainerCredentialsRelativeUri)
        || has(S3Key::WebIdentityTokenFile) && has(S3Key::RoleArn)
        || has(S3Key::ContainerCredentialsFullUri) && has(S3Key::ContainerAuthorizationTokenFile)
        || options.get(S3Key::SkipSignature.as_ref()) == Some("true");
    match variable.eq_ignore_ascii_case("true") && !has_other_way {
        true => Err(super::errors::NO_CREDENTIALS.into()),
        false => Ok(()),
    }
}

/// Most options have several spellings.
pub(super) fn canonical(cloud: Cloud, key: &str) -> Option<String> {
    Some(match cloud {
        Cloud::S3 => key.parse::<S3Key>().ok()?.as_ref().to_owned(),
        Cloud::Google if key == "endpoint" => GoogleConfigKey::BaseUrl.as_ref().to_owned(),
        Cloud::Google => key.parse::<GoogleConfigKey>().ok()?.as_ref().to_owned(),
        Cloud::Azure => key.parse::<AzureConfigKey>().ok()?.as_ref().to_owned(),
    })
}

fn usual_keys(cloud: Cloud) -> &'static str {
    match cloud {
        Cloud::S3 => "`endpoint`, `region`, `access_key_id` and `secret_access_key`",
        Cloud::Google => "`service_account_path`, `service_account_key` and `endpoint`",
        Cloud::Azure => "`account_name`, `account_key`, `sas_token` and `endpoint`",
    }
}

fn is_endpoint(name: &str) -> bool {
    let (s3, s3_only) = (S3Key::Endpoint, S3Key::S3Endpoint);
    let (google, azure) = (GoogleConfigKey::BaseUrl, AzureConfigKey::Endpoint);
    [s3.as_ref(), s3_only.as_ref(), google.as_ref(), azure.as_ref()].contains(&name)
}

/// The client puts values into URLs and headers, and panics at some that do not fit.
fn fault_in(name: &str, value: &str) -> Option<&'static str> {
    let is_document = name.ends_with("service_account_key") || name.ends_with("certificate");
    let is_label = || value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let is_plain_url = || {
        let has_scheme = value.starts_with("http://") || value.starts_with("https://");
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ":/.-_~[]".contains(c);
        has_scheme && value.chars().all(is_plain) && url::Url::parse(value).is_ok()
    };
    if !is_document && value.contains(char::is_control) {
        Some("holds a line end or another control character")
    } else if is_endpoint(name) && !is_plain_url() {
        Some("must be an `http://` or `https://` URL, with no password or query")
    } else if (name.ends_with("region") || name.ends_with("account_name")) && !is_label() {
        Some("may have only letters, digits, `.`, `-` and `_`")
    } else {
        None
    }
}
