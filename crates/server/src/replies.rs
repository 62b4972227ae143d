//! Counts replies by status, and keeps the latest refusals: requests of which no record was read.

mod scrub;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bidtally_routes::reply::Cause;
use bidtally_store::lock;
use hyper::header::{HeaderName, ORIGIN, REFERER, USER_AGENT};
use hyper::{Response, StatusCode};
use schemars::JsonSchema;
use serde::Serialize;

use crate::head::{Head, Headers};
use crate::listener::Role;
use crate::switch::Switch;

/// For each [`Aim`], so that a flood of one kind hides no other.
pub(crate) const REFUSALS_KEPT_MAX: usize = 100;
const STATUS_END: usize = 600;
const STREAMS_PATH: &str = "/v1/streams/";
/// How the paths start that browsers and crawlers ask any host for.
const STRAY_PATHS: [&str; 5] =
    ["/favicon.", "/apple-touch-icon", "/robots.txt", "/sitemap.xml", "/.well-known/"];

/// What both listeners have answered since the process started.
pub(crate) struct Replies {
    /// By role and status. Each worker counts the ingest listener's successes for itself.
    counts: [[AtomicU64; STATUS_END]; 2],
    refused: Mutex<BTreeMap<Aim, Refused>>,
}

/// Where a refused request was bound.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Aim {
    Stream(String),
    /// It is under `/v1/streams/`, and names no stream of the config.
    UnknownStream,
    /// It has any other path, or none that could be read.
    UnknownRoute,
}

#[derive(Default)]
struct Refused {
    count: u64,
    /// Newest first.
    kept: VecDeque<KeptRefusal>,
}

/// A recent request that was refused whole.
#[derive(Clone, Serialize, JsonSchema)]
pub(crate) struct KeptRefusal {
    /// When it was refused.
    time: String,
    status: u16,
    /// Null if its URL names no stream of the config.
    stream: Option<String>,
    /// The method, the path and the names of the parameters. Empty if they could not be read.
    request: String,
    reason: String,
    /// The site of the page that sent it, by its `Origin` or `Referer`.
    origin: Option<String>,
    user_agent: Option<String>,
}

impl Replies {
    pub fn new() -> Replies {
        let counts = [const { [const { AtomicU64::new(0) }; STATUS_END] }; 2];
        Replies { counts, refused: Mutex::default() }
    }

    /// Only the statuses that have been given.
    pub fn by_status(&self, role: Role) -> BTreeMap<u16, u64> {
        let counts = self.counts[role as usize].iter().map(|count| count.load(Relaxed));
        (0..).zip(counts).filter(|(_, count)| *count > 0).collect()
    }

    pub fn refused(&self, aim: &Aim) -> u64 {
        lock(&self.refused).get(aim).map_or(0, |refused| refused.count)
    }

    /// The kept refusals of one stream, or all that are kept.
    pub fn kept(&self, stream: Option<&str>) -> Vec<KeptRefusal> {
        let refused = lock(&self.refused);
        let all = refused.values().flat_map(|refused| &refused.kept);
        all.filter(|one| stream.is_none() || one.stream.as_deref() == stream).cloned().collect()
    }
}

/// Notes the replies of one listener's connection, whichever part of the server gives them.
pub(crate) struct Recorder {
    pub switch: Arc<Switch>,
    pub role: Role,
}

impl Recorder {
    #[inline]
    pub fn note<B>(&self, head: Head<'_>, response: &Response<B>) {
        if !(matches!(self.role, Role::Ingest) && response.status().is_success()) {
            // A request whose records were all rejected has no cause here: it is in the rejects.
            let cause = response.extensions().get().map(|Cause(cause)| cause.as_str());
            let Head { method, path, query, headers, .. } = head;
            self.count([method.as_str(), path, query], headers, response.status(), cause);
        }
    }

    /// Notes a request that could not be parsed, by as much as is known of its first line.
    pub fn note_unparsed(&self, line: &[u8], status: StatusCode, cause: &str) {
        let line = String::from_utf8_lossy(line);
        self.count(scrub::parts_of_line(&line), Headers::List(&[]), status, Some(cause));
    }

    /// `request` is the method, the path and the query.
    fn count(&self, request: [&str; 3], headers: Headers, status: StatusCode, cause: Option<&str>) {
        if matches!(request[1], "/healthz" | "/readyz") {
            return;
        }
        if let Some(count) =
            self.switch.replies.counts[self.role as usize].get(usize::from(status.as_u16()))
        {
            count.fetch_add(1, Relaxed);
        }
        if let Some(cause) = cause {
            self.keep(request, headers, status, cause);
        }
    }

    #[cold]
    fn keep(&self, request: [&str; 3], headers: Headers, status: StatusCode, cause: &str) {
        static NAMES: [HeaderName; 3] = [ORIGIN, REFERER, USER_AGENT];
        let shared = self.switch.shared();
        let Some(aim) = aim_of(self.role, request, &shared.stream_names) else { return };
        let stream = if let Aim::Stream(name) = &aim { Some(name.clone()) } else { None };
        let reason = match status {
            StatusCode::NOT_FOUND => scrub::quoted_names(cause),
            // A stranger is not told that a stream is unknown, but the operator needs to be.
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if stream.is_none() => {
                format!("no stream has this URL; the sender was told: {cause}")
            }
            _ => cause.into(),
        };
        let [origin, referer, user_agent] =
            NAMES.each_ref().map(|name| headers.all(name).next().map(String::from_utf8_lossy));
        let masked = |text: &str| scrub::masked(text, |word| shared.tokens.contains(word));
        let refusal = KeptRefusal {
            time: jiff::Timestamp::now().to_string(),
            status: status.as_u16(),
            stream,
            request: masked(&scrub::outline(request)),
            reason: masked(&reason),
            origin: origin.or(referer).and_then(|url| scrub::site(&url)).map(|it| masked(&it)),
            user_agent: user_agent.map(|text| masked(&text)),
        };
        let mut refused = lock(&self.switch.replies.refused);
        let Refused { count, kept } = refused.entry(aim).or_default();
        *count += 1;
        kept.truncate(REFUSALS_KEPT_MAX - 1);
        kept.push_front(refusal);
    }
}

/// `None` for a request that was surely not meant to bring records.
fn aim_of(role: Role, [method, path, query]: [&str; 3], streams: &[String]) -> Option<Aim> {
    let is_api = matches!(role, Role::Api);
    if let Some(rest) = path.strip_prefix(STREAMS_PATH) {
        let name = rest.strip_suffix(".gif").unwrap_or(rest);
        return match streams.iter().find(|known| *known == name) {
            Some(known) => Some(Aim::Stream(known.clone())),
            None if is_api && rest.contains('/') => None,
            None => Some(Aim::UnknownStream),
        };
    }
    let is_front_page = path == "/" && query.is_empty() && method != "POST";
    let is_stray = is_front_page || STRAY_PATHS.iter().any(|start| path.starts_with(start));
    (!is_api && !is_stray).then_some(Aim::UnknownRoute)
}
