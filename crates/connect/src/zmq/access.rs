//! Who may send: anyone, or the holders of a token with the `ingest` scope.

use bidtally_plan::{Scope, Token};
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

/// Digests are compared, so that the time taken shows neither a token's bytes nor its length.
pub struct Access(Vec<([u8; 32], Choice)>);

impl Access {
    pub fn new(tokens: &[Token]) -> Self {
        let entry = |token: &Token| {
            let may_ingest = Choice::from(u8::from(token.allows(Scope::Ingest)));
            (Sha256::digest(token.token.expose()).into(), may_ingest)
        };
        Self(tokens.iter().map(entry).collect())
    }

    pub fn is_open(&self) -> bool {
        self.0.is_empty()
    }

    pub fn admit(&self, token: &[u8]) -> Result<(), &'static str> {
        let offered: [u8; 32] = Sha256::digest(token).into();
        let (mut is_known, mut may_ingest) = (Choice::from(0), Choice::from(0));
        for (known, has_scope) in &self.0 {
            let is_same = known[..].ct_eq(&offered);
            is_known |= is_same;
            may_ingest |= is_same & *has_scope;
        }
        if self.is_open() || may_ingest.into() {
            Ok(())
        } else if is_known.into() {
            Err("this token lacks the `ingest` scope")
        } else if token.is_empty() {
            Err("this stream needs a token; give one with --token-file or BIDTALLY_TOKEN")
        } else {
            Err("the token is not valid")
        }
    }
}
