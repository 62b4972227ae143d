//! What Google Cloud Storage needs beyond `object_store`'s own client.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Key};
use reqwest::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, HeaderValue, RANGE};
use serde_json::Value;

use super::federation::Federation;
use super::options::Options;
use crate::oauth;

/// Where `gcloud auth application-default login` leaves credentials, below the home folder.
const GCLOUD_FILE: &str = ".config/gcloud/application_default_credentials.json";

pub(super) fn builder(options: &Options) -> Result<GoogleCloudStorageBuilder, String> {
    let mut builder = GoogleCloudStorageBuilder::new().with_http_connector(AsStoredConnector);
    let federation = federation(options)?;
    for (key, value) in options.typed() {
        // The client would fail to read these as a service account's key.
        if federation.is_none() || !matches!(key, Key::ServiceAccount | Key::ServiceAccountKey) {
            builder = builder.with_config(key, value);
        }
    }
    Ok(match federation {
        Some(federation) => builder.with_credentials(Arc::new(federation)),
        None => builder,
    })
}

/// Looks at the credentials that the client would use, since it knows only two types of them.
fn federation(options: &Options) -> Result<Option<Federation>, String> {
    let get = |key: Key| options.get(key.as_ref());
    let of_gcloud = || std::env::var_os("HOME").map(|home| Path::new(&home).join(GCLOUD_FILE));
    let named = get(Key::ServiceAccount).or(get(Key::ApplicationCredentials)).map(PathBuf::from);
    let path = named.or_else(|| of_gcloud().filter(|path| path.exists()));
    let (text, place) = match (get(Key::BearerToken), get(Key::ServiceAccountKey), path) {
        (None, Some(text), _) => (text.to_owned(), "`service_account_key`".to_owned()),
        (None, None, Some(path)) => (oauth::read_file(&path)?, path.display().to_string()),
        _ => return Ok(None),
    };
    let unusable = |cause: String| format!("cannot use the credentials in {place}: {cause}");
    let document: Value =
        serde_json::from_str(&text).map_err(|error| unusable(format!("bad JSON: {error}")))?;
    match document["type"].as_str() {
        None | Some("service_account" | "authorized_user") => Ok(None),
        Some("external_account") => Federation::new(document).map(Some).map_err(unusable),
        Some(other) => Err(unusable(format!(
            "their type is {other:?}, and only `service_account`, `authorized_user` and \
             `external_account` are supported"
        ))),
    }
}

#[derive(Debug)]
struct AsStoredConnector;

impl HttpConnector for AsStoredConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(AsStored(ReqwestConnector::default().connect(options)?)))
    }
}

/// Reads ranges of an object's stored bytes. Unless a request accepts gzip, the service inflates
/// an object that has `Content-Encoding: gzip`, and sends all of it whatever the range.
#[derive(Debug)]
struct AsStored(HttpClient);

#[async_trait]
impl HttpService for AsStored {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // Listings and tokens would come compressed too, and nothing here inflates those.
        if request.headers().contains_key(RANGE) {
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let mut response = self.0.execute(request).await?;
        // Such an object may come in chunks with no length, which the client insists on.
        if let Some(length) = response.headers().get(CONTENT_RANGE).and_then(length_of) {
            response.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
        }
        Ok(response)
    }
}

/// Reads `bytes FIRST-LAST/SIZE`.
fn length_of(range: &HeaderValue) -> Option<u64> {
    let (range, _) = range.to_str().ok()?.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    last.parse::<u64>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
}
