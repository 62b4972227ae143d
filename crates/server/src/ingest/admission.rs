//! Who may send to a stream: the holder of a token or of a signed URL, or anyone.

use std::borrow::Cow;
use std::time::{SystemTime, UNIX_EPOCH};

use bidtally_routes::reply::Failure;
use hyper::StatusCode;

use super::Intake;
use super::table::SCOPE;
use crate::access::demand_no_page;
use crate::head::Head;
use crate::signing::without_signature;

/// How far a request's head admits it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    Whole,
    /// It may bring one record, as parameters that are signed.
    IfSigned,
}

impl Intake {
    /// Strangers learn nothing of which streams exist.
    pub(super) fn conceal(&self, head: Head<'_>, failure: Failure) -> Failure {
        self.shared.tokens.demand(head.headers, SCOPE).err().unwrap_or(failure)
    }

    /// Checks the token, if the stream asks for one. With no tokens, it turns web pages away.
    pub(super) fn admit(&self, stream: usize, head: Head<'_>) -> Result<Admission, Failure> {
        let tokens = &self.shared.tokens;
        if self.shared.signers[stream].is_some() {
            let has_token = !tokens.is_empty() && tokens.demand(head.headers, SCOPE).is_ok();
            return Ok(if has_token { Admission::Whole } else { Admission::IfSigned });
        }
        if !self.running.engine.plan().streams[stream].public {
            match tokens.is_empty() {
                true => demand_no_page(head)?,
                false => tokens.demand(head.headers, SCOPE)?,
            }
        }
        Ok(Admission::Whole)
    }

    /// `None` if no stream has that name.
    pub(super) fn is_public(&self, name: &str) -> Option<bool> {
        let plan = self.running.engine.plan();
        plan.stream_index(name).map(|stream| plan.streams[stream].public)
    }

    /// The answer to a browser that asks whether a page may send to a stream that is not public.
    pub(super) fn refuse_preflight(&self, head: Head<'_>) -> Failure {
        let cause = "pages of other sites may send only to a stream that has `public = true`";
        self.conceal(head, Failure::new(StatusCode::FORBIDDEN, cause))
    }

    /// Checks the signature if one is needed, and returns the parameters as they are to be stored.
    pub(super) fn admit_parameters<'a>(
        &self,
        stream: usize,
        admission: Admission,
        parameters: Cow<'a, str>,
    ) -> Result<Cow<'a, str>, Failure> {
        let Some(signer) = &self.shared.signers[stream] else { return Ok(parameters) };
        if admission == Admission::IfSigned {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            let verdict = signer.verify(&parameters, now.as_secs());
            verdict.map_err(|error| Failure::new(StatusCode::FORBIDDEN, error.to_string()))?;
        }
        Ok(without_signature(&parameters).into())
    }

    /// The answer to a body of records from a sender that has at most a signature.
    pub(super) fn refuse_records(&self, head: Head<'_>) -> Failure {
        let cause = "a signature covers only a query or a form, so a body of records for this \
                     stream needs a token, and the server has none";
        self.conceal(head, Failure::new(StatusCode::FORBIDDEN, cause))
    }
}
