//! Signed URLs: HMAC-SHA256 over a stream's name, an expiry and the listed parameters.
//!
//! The message is a run of netstrings (`LENGTH:BYTES,`): the stream, the expiry in Unix seconds,
//! then the name and decoded value of each listed parameter that is present, in order of name.
//! `_noprice` counts as listed, so that the holder of a URL cannot take that mark off.

#[cfg(test)]
mod tests;

use bidtally_decode::{form_decoded, parameter_name};
use bidtally_plan::Config;
use ring::hmac;
use subtle::ConstantTimeEq;

const EXPIRY: &str = "_exp";
const SIGNATURE: &str = "_sig";
/// Marks a URL that was signed with no price, and so may never carry one.
const NO_PRICE: &str = "_noprice";

/// Makes and checks the signed URLs of one stream.
pub struct Signer {
    stream: String,
    keys: Vec<hmac::Key>,
    /// In order of name, each with its folded spelling.
    params: Vec<(String, Vec<u8>)>,
    /// The parameters that decide money and are not signed, the price aside.
    forbidden: Vec<String>,
    /// The parameters that give a price and are not signed.
    open_prices: Vec<String>,
}

/// Why a query string cannot be signed, or is not accepted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignError {
    /// A name that a signature rests on is there twice.
    #[error("the parameter `{0}` is repeated")]
    Repeated(String),
    /// A name that the stream might read in place of a signed one.
    #[error("the parameter `{0}` must be spelled just so")]
    Respelled(String),
    /// A signed value would change on its way to the server.
    #[error("`{0}` holds a macro, and a signed value may not change; fill in the value itself")]
    Macro(String),
    /// Whoever holds the URL could choose what it costs.
    #[error("`{0}` decides money, so it must be signed: list it in the `params` of `[signing]`")]
    UnsignedMoney(String),
    /// A price was added to a URL that is marked as having none.
    #[error("the URL was signed with no price, so it may not carry `{0}`")]
    AddedPrice(String),
    /// A signature would vouch for nothing.
    #[error("the URL has none of the parameters that are signed, such as `{0}`")]
    NothingCovered(String),
    /// Signing it again would repeat the signature's parameters.
    #[error("the URL already has `_exp` or `_sig`")]
    AlreadySigned,
    /// It has no signature or no expiry.
    #[error("this stream takes only signed URLs, with `_exp` and `_sig`")]
    Unsigned,
    /// No key gives its signature.
    #[error("the signature does not match the URL")]
    Forged,
    /// Its expiry has come.
    #[error("the signed URL has expired")]
    Expired,
}

/// The parts of a query string that a signature rests on, as written.
#[derive(Default)]
struct Covered<'a> {
    /// One for each of the signer's `params`.
    values: Vec<Option<&'a str>>,
    expiry: Option<&'a str>,
    signature: Option<&'a str>,
    /// The first of the signer's `forbidden` that has a value.
    forbidden: Option<&'a String>,
    /// The first of its `open_prices` that has one.
    price: Option<&'a String>,
}

impl Signer {
    /// `None` if that stream demands no signatures.
    pub fn of(config: &Config, stream: usize) -> Option<Signer> {
        let signing = config.signing.iter().find(|signing| signing.stream == stream)?;
        let key = |text: &str| hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes());
        let names = signing.params.iter().map(String::as_str).chain([NO_PRICE]);
        let mut params: Vec<_> =
            names.map(|name| (name.to_owned(), folded(name.as_bytes()))).collect();
        params.sort();
        Some(Signer {
            stream: config.plan.streams[stream].name.clone(),
            keys: signing.keys.iter().map(|secret| key(secret.expose())).collect(),
            params,
            forbidden: signing.forbidden.clone(),
            open_prices: signing.open_prices.clone(),
        })
    }

    /// Adds `_exp` and `_sig` to a query string, and leaves the rest as written. One that could
    /// give the ledger a price, and has none, gets `_noprice` too.
    pub fn sign(&self, query: &str, expiry_secs: u64) -> Result<String, SignError> {
        let mut covered = self.read(query)?;
        if covered.expiry.or(covered.signature).is_some() {
            return Err(SignError::AlreadySigned);
        }
        if covered.values.iter().all(Option::is_none) {
            let example = &self.params[usize::from(self.mark_index() == 0)].0;
            return Err(SignError::NothingCovered(example.clone()));
        }
        self.check_money(&covered)?;
        let has_macro = |value: &&str| value.contains("${") || value.contains("%%");
        if let Some(index) = covered.values.iter().position(|value| value.iter().any(has_macro)) {
            return Err(SignError::Macro(self.params[index].0.clone()));
        }
        let mut mark = String::new();
        let marked = &mut covered.values[self.mark_index()];
        if !self.open_prices.is_empty() && covered.price.is_none() && marked.is_none() {
            (*marked, mark) = (Some("1"), format!("&{NO_PRICE}=1"));
        }
        let expiry = expiry_secs.to_string();
        let signature = signature(&self.keys[0], &self.message(&covered, &expiry));
        Ok(format!("{query}&{EXPIRY}={expiry}{mark}&{SIGNATURE}={signature}"))
    }

    /// Accepts a query string that one of the keys signed, until its expiry.
    pub fn verify(&self, query: &str, now_secs: u64) -> Result<(), SignError> {
        let covered = self.read(query)?;
        let (expiry, offered) = covered.expiry.zip(covered.signature).ok_or(SignError::Unsigned)?;
        let message = self.message(&covered, expiry);
        let matches = |key| signature(key, &message).as_bytes().ct_eq(offered.as_bytes()).into();
        if !self.keys.iter().any(matches) {
            return Err(SignError::Forged);
        }
        self.check_money(&covered)?;
        let is_fresh = expiry.parse().is_ok_and(|expiry: u64| now_secs < expiry);
        if is_fresh { Ok(()) } else { Err(SignError::Expired) }
    }

    /// Refuses the parameters by which the holder of a URL could choose what it costs.
    fn check_money(&self, covered: &Covered) -> Result<(), SignError> {
        let is_marked = covered.values[self.mark_index()].is_some();
        match (covered.forbidden, covered.price) {
            (Some(name), _) => Err(SignError::UnsignedMoney(name.clone())),
            (_, Some(name)) if is_marked => Err(SignError::AddedPrice(name.clone())),
            _ => Ok(()),
        }
    }

    /// Where `_noprice` is among `params`.
    fn mark_index(&self) -> usize {
        self.params.partition_point(|(name, _)| name.as_str() < NO_PRICE)
    }

    fn read<'a>(&'a self, query: &'a str) -> Result<Covered<'a>, SignError> {
        let values = vec![None; self.params.len()];
        let mut covered = Covered { values, ..Covered::default() };
        for pair in query.split('&') {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name = decoded_name(name);
            let listed = self.params.iter().position(|(known, _)| known.as_bytes() == name);
            let slot = match listed {
                _ if name == EXPIRY.as_bytes() => &mut covered.expiry,
                _ if name == SIGNATURE.as_bytes() => &mut covered.signature,
                Some(index) => &mut covered.values[index],
                None => {
                    let is_sent = |known: &&String| known.as_bytes() == name && !value.is_empty();
                    covered.forbidden = covered.forbidden.or(self.forbidden.iter().find(is_sent));
                    covered.price = covered.price.or(self.open_prices.iter().find(is_sent));
                    let name = folded(&name);
                    match self.params.iter().find(|(_, known)| *known == name) {
                        Some((known, _)) => return Err(SignError::Respelled(known.clone())),
                        None => continue,
                    }
                }
            };
            if slot.replace(value).is_some() {
                return Err(SignError::Repeated(String::from_utf8_lossy(&name).into_owned()));
            }
        }
        Ok(covered)
    }

    fn message(&self, covered: &Covered, expiry: &str) -> Vec<u8> {
        let mut message = Vec::with_capacity(256);
        let mut push = |bytes: &[u8]| {
            message.extend_from_slice(itoa::Buffer::new().format(bytes.len()).as_bytes());
            message.push(b':');
            message.extend_from_slice(bytes);
            message.push(b',');
        };
        push(self.stream.as_bytes());
        push(expiry.as_bytes());
        for ((name, _), value) in self.params.iter().zip(&covered.values) {
            if let Some(value) = value {
                push(name.as_bytes());
                push(&decoded(value));
            }
        }
        message
    }
}

/// What is stored of a signed URL. With its signature, a reader of rejects could send it again.
pub(crate) fn without_signature(query: &str) -> String {
    let name = |pair: &str| decoded_name(pair.split_once('=').map_or(pair, |(name, _)| name));
    let kept: Vec<_> = query.split('&').filter(|pair| name(pair) != SIGNATURE.as_bytes()).collect();
    kept.join("&")
}

fn signature(key: &hmac::Key, message: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    let tag = hmac::sign(key, message);
    tag.as_ref().iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

/// Decodes as the stream's decoder does, or two values could share a signature.
fn decoded(text: &str) -> Vec<u8> {
    form_decoded(text.as_bytes()).collect()
}

fn decoded_name(name: &str) -> Vec<u8> {
    form_decoded(parameter_name(name.as_bytes())).collect()
}

/// Names that fold alike might fill one field: a stream reads `ids` for `ids[]`.
fn folded(name: &[u8]) -> Vec<u8> {
    let kept = name.iter().filter(|byte| !matches!(byte, b'[' | b']' | b' '));
    kept.map(u8::to_ascii_lowercase).collect()
}
