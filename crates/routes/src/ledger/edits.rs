//! Reads a `PUT`, a `PATCH` or a catalog as edits.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use bidtally_decode::{BodyError, Compression, Inflater};
use bidtally_ledger::{
    AccountPatch, AccountView, CampaignPatch, CampaignView, Catalog, Condition, Difference, Edit,
    Edits, Manner, RefusedEdit,
};
use bytes::Bytes;
use hyper::header::{HeaderName, IF_MATCH, IF_NONE_MATCH};
use hyper::http::request::Parts;
use hyper::{HeaderMap, StatusCode};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::input::{self, invalid, json};
use crate::reply::{Failure, aside};

/// What edits change, or the one that was refused.
pub type Verdict = Result<Vec<Difference>, RefusedEdit>;

/// The query of a catalog.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CatalogOptions {
    /// Whether the settings that an entry leaves out go back to their defaults.
    replace: Option<bool>,
    /// Whether to check the catalog and list its `changes`, but make none.
    dry_run: Option<bool>,
}

pub(super) fn of_account(
    id: &str,
    manner: Manner,
    head: &Parts,
    body: &[u8],
) -> Result<Edits, Failure> {
    static FIGURES: LazyLock<BTreeSet<String>> =
        LazyLock::new(figures::<AccountView, AccountPatch>);
    Ok(single(Edit::Account(id.into(), settings(body, &FIGURES)?), manner, &head.headers))
}

pub(super) fn of_campaign(
    id: &str,
    manner: Manner,
    head: &Parts,
    body: &[u8],
) -> Result<Edits, Failure> {
    static FIGURES: LazyLock<BTreeSet<String>> =
        LazyLock::new(figures::<CampaignView, CampaignPatch>);
    let patch: Box<CampaignPatch> = settings(body, &FIGURES)?;
    if manner == Manner::Put && patch.account().is_none() {
        let advice = "use PATCH to change only some settings";
        return Err(invalid(format!("missing field `account`: {advice}")));
    }
    Ok(single(Edit::Campaign(id.into(), patch), manner, &head.headers))
}

pub(super) async fn of_catalog(head: &Parts, body: Bytes) -> Result<Edits, Failure> {
    let CatalogOptions { replace, dry_run } = input::query(&head.uri)?;
    let manner = if replace == Some(true) { Manner::Replace } else { Manner::Merge };
    aside(move || {
        let catalog = json::<Catalog>(&body)?;
        if let Some((account, deposit)) = catalog.repeated_deposit() {
            let cause = format!("the id {:?} is listed twice", deposit.id);
            return Err(invalid(format!("accounts.{account}.deposits: {cause}")));
        }
        let is_dry_run = dry_run == Some(true);
        Ok(Edits { list: catalog.edits(), manner, is_dry_run, ..Edits::default() })
    })
    .await
}

/// A catalog must come in one request to be applied whole, so a large one comes compressed.
pub async fn inflated(body: Bytes, bytes_max: usize) -> Result<Bytes, Failure> {
    let compression = Compression::detect(&body);
    if compression == Compression::None {
        return Ok(body);
    }
    aside(move || match Inflater::default().inflate(compression, &body, bytes_max) {
        Ok(text) => Ok(Bytes::copy_from_slice(text)),
        Err(error @ BodyError::TooLarge { .. }) => {
            Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, error.to_string()))
        }
        Err(error) => Err(invalid(error.to_string())),
    })
    .await
}

/// A catalog's refusal starts with the entry's path.
pub fn failure(edits: &Edits, RefusedEdit { place, refused }: RefusedEdit) -> Failure {
    match (edits.manner, edits.list.get(place)) {
        (Manner::Merge | Manner::Replace, Some(edit)) => refused.at(&edit.path()).into(),
        _ => refused.into(),
    }
}

fn single(edit: Edit, manner: Manner, headers: &HeaderMap) -> Edits {
    let condition = Condition {
        if_match: tags(headers, IF_MATCH),
        if_none_match: tags(headers, IF_NONE_MATCH),
    };
    Edits { list: vec![edit], manner, condition, ..Edits::default() }
}

/// A weak tag counts too, since a proxy that compresses a reply weakens its tag.
fn tags(headers: &HeaderMap, name: HeaderName) -> Option<Vec<String>> {
    let mut tags = Vec::new();
    for value in headers.get_all(name) {
        let list = String::from_utf8_lossy(value.as_bytes());
        let bare = |tag: &str| tag.trim().trim_start_matches("W/").trim_matches('"').to_owned();
        tags.extend(list.split(',').map(bare));
    }
    (!tags.is_empty()).then_some(tags)
}

/// Reads settings, or a `GET`'s reply less its figures.
///
/// A reply is known by its `held`. In any other body a figure is an error, since whoever types
/// `"balance": "500"` or `"status": "paused"` expects it to have an effect.
fn settings<T: DeserializeOwned>(body: &[u8], figures: &BTreeSet<String>) -> Result<T, Failure> {
    let mut members: Map<String, Value> = json(body)?;
    if !members.contains_key("held") {
        return json(body);
    }
    members.retain(|name, _| !figures.contains(name));
    json(Value::Object(members).to_string().as_bytes())
}

/// The members of a view that are not settings.
fn figures<View: JsonSchema, Patch: JsonSchema>() -> BTreeSet<String> {
    &members::<View>() - &members::<Patch>()
}

fn members<T: JsonSchema>() -> BTreeSet<String> {
    let object = SchemaGenerator::default().into_root_schema_for::<T>().schema.object;
    object.into_iter().flat_map(|object| object.properties.into_keys()).collect()
}
