//! The console's static files, which are built into the binary and hold no data.

use bidtally_routes::reply;
use bytes::Bytes;
use hyper::header::{
    ACCEPT, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderValue, REFERRER_POLICY, VARY,
};
use hyper::{HeaderMap, Response, StatusCode};

use crate::openapi::Shape;

/// Keys and rejects are strangers' text. Trusted Types make the browser refuse to parse any string
/// as markup, should the console's code ever try.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

#[derive(Clone, Copy)]
pub(super) struct File {
    name: &'static str,
    media_type: &'static str,
    text: &'static str,
}

macro_rules! embed {
    ($name:literal, $media_type:expr) => {
        File {
            name: $name,
            media_type: $media_type,
            text: include_str!(concat!("../../console/", $name)),
        }
    };
}

const PAGE: File = embed!("index.html", "text/html; charset=utf-8");

/// Each is served under `/console/`.
const FILES: &[File] = &[
    embed!("accounts.js", SCRIPT),
    embed!("api.js", SCRIPT),
    embed!("campaign.js", SCRIPT),
    embed!("campaigns.js", SCRIPT),
    embed!("chart.js", SCRIPT),
    embed!("console.css", STYLE),
    embed!("dialog.js", SCRIPT),
    embed!("disputes.js", SCRIPT),
    embed!("dom.js", SCRIPT),
    embed!("format.js", SCRIPT),
    embed!("history.js", SCRIPT),
    embed!("icon.svg", "image/svg+xml"),
    embed!("main.js", SCRIPT),
    embed!("overview.js", SCRIPT),
    embed!("refusals.js", SCRIPT),
    embed!("rejects.js", SCRIPT),
    embed!("report.js", SCRIPT),
    embed!("rollups.js", SCRIPT),
    embed!("settings.js", SCRIPT),
    embed!("vendor/uplot/LICENSE", "text/plain; charset=utf-8"),
    embed!("vendor/uplot/uPlot.iife.min.js", SCRIPT),
    embed!("vendor/uplot/uPlot.min.css", STYLE),
];

/// The file that a request is for. `/` is the page only for a client that asks for HTML.
pub(super) fn find(path: &str, headers: &HeaderMap) -> Option<File> {
    if path == "/" {
        return wants_html(headers).then_some(PAGE);
    }
    let name = path.strip_prefix("/console/")?;
    FILES.iter().find(|file| file.name == name).copied()
}

/// The files that lie directly in a folder.
pub(super) fn shape(it: &mut Shape, folder: &str) {
    let mut names = Vec::new();
    for file in FILES {
        if let Some(name) = file.name.strip_prefix(folder).filter(|name| !name.contains('/')) {
            names.push(name);
            it.replies_as(file.media_type);
        }
    }
    it.argument("Its name.", names).fails(&[401, 403, 503]);
}

fn wants_html(headers: &HeaderMap) -> bool {
    let lists = headers.get_all(ACCEPT).into_iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|range| {
        let mut parts = range.split(';').map(str::trim);
        parts.next().is_some_and(|name| name.eq_ignore_ascii_case("text/html"))
            && !parts.any(|part| part.strip_prefix("q=").is_some_and(|q| q.parse() == Ok(0.0)))
    })
}

impl File {
    pub fn reply(self) -> Response<Bytes> {
        let mut response = reply::bytes(StatusCode::OK, Bytes::from_static(self.text.as_bytes()));
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(self.media_type));
        headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
        headers.insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
        headers.insert(VARY, HeaderValue::from_static("accept"));
        response
    }
}
