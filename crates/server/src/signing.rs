//! Signed URLs: HMAC-SHA256 over a stream's name, an expiry and the listed parameters.
//!
//! The message is a run of netstrings (`LENGTH:BYTES,`): the stream, the expiry in Unix seconds,
//! then the name and decoded value of each listed parameter that is present, in order of name.

#[cfg(test)]
mod tests;

use bidtally_plan::Config;
use percent_encoding::percent_decode;
use ring::hmac;
use subtle::ConstantTimeEq;

const EXPIRY: &str = "_exp";
const SIGNATURE: &str = "_sig";

/// Makes and checks the signed URLs of one stream.
pub struct Signer {
    stream: String,
    keys: Vec<hmac::Key>,
    /// In order of name, each with its folded spelling.
    params: Vec<(String, Vec<u8>)>,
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
    #[error("`{0}` holds a macro, and a signed value may not change; take it out of `params`")]
    Macro(String),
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
struct Covered<'a> {
    /// One for each of the signer's `params`.
    values: Vec<Option<&'a str>>,
    expiry: Option<&'a str>,
    signature: Option<&'a str>,
}

impl Signer {
    /// `None` if that stream demands no signatures.
    pub fn of(config: &Config, stream: usize) -> Option<Signer> {
        let signing = config.signing.iter().find(|signing| signing.stream == stream)?;
        let key = |text: &str| hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes());
        let mut params: Vec<_> =
            signing.params.iter().map(|name| (name.clone(), folded(name.as_bytes()))).collect();
        params.sort();
        Some(Signer {
            stream: config.plan.streams[stream].name.clone(),
            keys: signing.keys.iter().map(|secret| key(secret.expose())).collect(),
            params,
        })
    }

    /// Adds `_exp` and `_sig` to a query string, and leaves the rest as written.
    pub fn sign(&self, query: &str, expiry_secs: u64) -> Result<String, SignError> {
        let covered = self.read(query)?;
        if covered.expiry.or(covered.signature).is_some() {
            return Err(SignError::AlreadySigned);
        }
        if covered.values.iter().all(Option::is_none) {
            return Err(SignError::NothingCovered(self.params[0].0.clone()));
        }
        let has_macro = |value: &&str| value.contains("${") || value.contains("%%");
        if let Some(index) = covered.values.iter().position(|value| value.iter().any(has_macro)) {
            return Err(SignError::Macro(self.params[index].0.clone()));
        }
        let expiry = expiry_secs.to_string();
        let signature = signature(&self.keys[0], &self.message(&covered, &expiry));
        Ok(format!("{query}&{EXPIRY}={expiry}&{SIGNATURE}={signature}"))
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
        let is_fresh = expiry.parse().is_ok_and(|expiry: u64| now_secs < expiry);
        if is_fresh { Ok(()) } else { Err(SignError::Expired) }
    }

    fn read<'a>(&self, query: &'a str) -> Result<Covered<'a>, SignError> {
        let values = vec![None; self.params.len()];
        let mut covered = Covered { values, expiry: None, signature: None };
        for pair in query.split('&') {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name = decoded(name);
            let listed = self.params.iter().position(|(known, _)| known.as_bytes() == name);
            let slot = match listed {
                _ if name == EXPIRY.as_bytes() => &mut covered.expiry,
                _ if name == SIGNATURE.as_bytes() => &mut covered.signature,
                Some(index) => &mut covered.values[index],
                None => {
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
    let name = |pair: &str| decoded(pair.split_once('=').map_or(pair, |(name, _)| name));
    let kept: Vec<_> = query.split('&').filter(|pair| name(pair) != SIGNATURE.as_bytes()).collect();
    kept.join("&")
}

fn signature(key: &hmac::Key, message: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    let tag = hmac::sign(key, message);
    tag.as_ref().iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

/// Must agree with the stream's decoder, or two values could share a signature.
fn decoded(text: &str) -> Vec<u8> {
    percent_decode(text.replace('+', " ").as_bytes()).collect()
}

/// Names that fold alike might fill one field: a stream reads `ids` for `ids[]`.
fn folded(name: &[u8]) -> Vec<u8> {
    let kept = name.iter().filter(|byte| !matches!(byte, b'[' | b']' | b' '));
    kept.map(u8::to_ascii_lowercase).collect()
}
