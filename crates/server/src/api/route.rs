//! Which of the ledger's routes a request is for, and what it may send.

use bidtally_plan::Scope;
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;

use crate::reply::Failure;

/// Bodies are parsed on the thread that answers bidders, so only a catalog may be large.
const BODY_BYTES_MAX: usize = 64 << 10;

/// Each id is decoded.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Route {
    Decide,
    Overview,
    Catalog,
    Accounts,
    Account(String),
    PutAccount(String),
    Deposit(String),
    Adjustment(String),
    Statement(String),
    Campaigns,
    Campaign(String),
    PutCampaign(String),
    ForgetDevice(String),
}

impl Route {
    /// `None` if the path is not the ledger's.
    pub fn of(method: &Method, path: &str) -> Result<Option<Route>, Failure> {
        let Some(path) = path.strip_prefix("/v1/") else { return Ok(None) };
        let mut steps = path.splitn(3, '/');
        let (kind, id, rest) = (steps.next().unwrap_or_default(), steps.next(), steps.next());
        let (allowed, route): (_, fn(String) -> Route) = match (kind, id, rest) {
            ("decide", None, _) => ("POST", |_| Route::Decide),
            ("ledger", None, _) => ("GET, HEAD", |_| Route::Overview),
            ("catalog", None, _) => ("POST", |_| Route::Catalog),
            ("accounts", None, _) => ("GET, HEAD", |_| Route::Accounts),
            ("campaigns", None, _) => ("GET, HEAD", |_| Route::Campaigns),
            (_, None | Some(""), _) => return Ok(None),
            ("accounts", _, None) if method == Method::PUT => ("PUT", Route::PutAccount),
            ("accounts", _, None) => ("GET, HEAD, PUT", Route::Account),
            ("accounts", _, Some("deposits")) => ("POST", Route::Deposit),
            ("accounts", _, Some("adjustments")) => ("POST", Route::Adjustment),
            ("accounts", _, Some("statement")) => ("GET, HEAD", Route::Statement),
            ("campaigns", _, None) if method == Method::PUT => ("PUT", Route::PutCampaign),
            ("campaigns", _, None) => ("GET, HEAD, PUT", Route::Campaign),
            ("devices", _, None) => ("DELETE", Route::ForgetDevice),
            _ => return Ok(None),
        };
        if !allowed.split(", ").any(|name| name == method.as_str()) {
            return Err(Failure::wrong_method(allowed));
        }
        let not_text = |_| Failure::new(StatusCode::BAD_REQUEST, "the id in the path is not UTF-8");
        let id = percent_decode_str(id.unwrap_or_default()).decode_utf8().map_err(not_text)?;
        Ok(Some(route(id.into_owned())))
    }

    pub fn scope(&self) -> Scope {
        use Route::*;
        match self {
            Decide => Scope::Decide,
            Overview | Accounts | Account(_) | Statement(_) | Campaigns | Campaign(_) => {
                Scope::Read
            }
            Catalog | PutAccount(_) | Deposit(_) | Adjustment(_) | PutCampaign(_) => Scope::Admin,
            ForgetDevice(_) => Scope::Admin,
        }
    }

    pub fn body_bytes_max(&self) -> usize {
        if *self == Route::Catalog { usize::MAX } else { BODY_BYTES_MAX }
    }
}
