//! Calls between nodes, over real sockets.

use std::convert::Infallible;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bidtally_engine::ledger::Directory;
use bidtally_plan::{Config, Secret};
use bidtally_store::lock;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::protocol::{Partition, Topic};
use crate::{Member, Whereabouts};

const PARTITION: Partition = Partition { topic: Topic::Ledger, index: 0 };
const PATIENCE: Duration = Duration::from_secs(60);

/// Each look finds the next owner, and the last stays. An owner's name is its URL.
struct Owners(Mutex<Vec<Option<String>>>, Arc<Directory>);

impl Cluster for Owners {
    fn node(&self) -> &str {
        "here"
    }
    fn token(&self) -> Option<Secret> {
        Some(Secret::new("nodes-only"))
    }
    fn directory(&self) -> &Arc<Directory> {
        &self.1
    }
    fn find(&self, _: Partition) -> Whereabouts {
        let mut owners = lock(&self.0);
        let owner = if owners.len() > 1 { owners.remove(0) } else { owners[0].clone() };
        owner.map_or(Whereabouts::Nowhere, |url| Whereabouts::At { node: url.clone(), url })
    }
    fn members(&self) -> Vec<Member> {
        Vec::new()
    }
    fn errors(&self) -> Vec<String> {
        Vec::new()
    }
    fn catch_up(&self) -> Result<(), String> {
        Ok(())
    }
    fn has_caught_up(&self) -> bool {
        true
    }
    fn register(&self, _: &[(String, String)]) -> Result<(), String> {
        Ok(())
    }
    fn set_note(&self, _: &str, _: &str) -> Result<(), String> {
        Ok(())
    }
    fn note(&self, _: &str) -> Option<String> {
        None
    }
    fn notes_under(&self, _: &str) -> Vec<(String, String)> {
        Vec::new()
    }
    fn forget(&self, _: &str) -> Result<(), String> {
        Ok(())
    }
}

fn peers(owners: &[Option<&Node>], trust: Trust) -> Peers {
    let text = "streams.a.fields.b = 'uint'\n[cluster]\nbrokers = 'a:1'";
    let config = Config::parse(text, "a.toml".as_ref(), &|_| None).unwrap().cluster.unwrap();
    let urls = owners.iter().map(|owner| owner.map(|node| node.url.clone())).collect();
    Peers::new(Arc::new(Owners(Mutex::new(urls), Arc::default())), config, trust)
}

#[derive(Clone, Copy)]
enum Habit {
    Answers(u16),
    Starting,
    Paused,
}

struct Node {
    url: String,
    connections: Arc<AtomicUsize>,
}

async fn node(habit: Habit, tls: Option<TlsAcceptor>) -> Node {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let scheme = if tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", listener.local_addr().unwrap());
    let connections = Arc::new(AtomicUsize::new(0));
    let count = connections.clone();
    let service = service_fn(move |request: Request<hyper::body::Incoming>| async move {
        assert_eq!(request.headers()[AUTHORIZATION], "Bearer nodes-only");
        let response = match habit {
            Habit::Answers(status) => Response::builder().status(status).header(ANSWERED, "1"),
            Habit::Starting => Response::builder().status(503),
            Habit::Paused => std::future::pending().await,
        };
        Ok::<_, Infallible>(response.body(Full::new(Bytes::from(r#"{"error":"so"}"#))).unwrap())
    });
    tokio::spawn(async move {
        loop {
            let (socket, _) = listener.accept().await.unwrap();
            count.fetch_add(1, SeqCst);
            let http = http1::Builder::new();
            if let Some(tls) = &tls {
                let Ok(socket) = tls.accept(socket).await else { continue };
                tokio::spawn(http.serve_connection(TokioIo::new(socket), service));
            } else {
                tokio::spawn(http.serve_connection(TokioIo::new(socket), service));
            }
        }
    });
    Node { url, connections }
}

async fn ask(peers: &Peers, call: &Call, wait: Duration) -> Result<u16, String> {
    let here = |_| async { unreachable!("no partition is here") };
    let answer = peers.at_owner(PARTITION, call, Instant::now() + wait, here).await;
    answer.map(|response| response.status().as_u16()).map_err(Failure::into_cause)
}

#[tokio::test]
async fn a_call_follows_its_partition_and_keeps_its_connection() {
    let former = node(Habit::Answers(421), None).await;
    let (starting, paused) = (node(Habit::Starting, None).await, node(Habit::Paused, None).await);
    let owner = node(Habit::Answers(503), None).await;
    let owners = [Some(&former), None, Some(&starting), Some(&paused), Some(&owner)];
    let peers = peers(&owners, Trust::system("a"));
    for _ in 0..3 {
        assert_eq!(ask(&peers, &Call::new("a", "b"), PATIENCE).await, Ok(503));
    }
    assert_eq!(owner.connections.load(SeqCst), 1);
}

#[tokio::test]
async fn a_call_is_bounded_in_time_and_size() {
    let (call, soon) = (Call::new("a", ""), Duration::from_millis(30));
    let error = ask(&peers(&[None], Trust::system("a")), &call, soon).await.unwrap_err();
    assert_eq!(error, "ledger-000 is unavailable: it has no owner now");
    let paused = node(Habit::Paused, None).await;
    let error = ask(&peers(&[Some(&paused)], Trust::system("a")), &call, soon).await.unwrap_err();
    assert!(error.contains("no reply in time"), "{error}");

    let (owner, call) =
        (node(Habit::Answers(200), None).await, Call { reply_bytes_max: 5, ..call });
    let error =
        ask(&peers(&[Some(&owner)], Trust::system("a")), &call, PATIENCE).await.unwrap_err();
    assert!(error.contains("longer than 5 bytes"), "{error}");
}

#[tokio::test]
async fn only_a_certificate_under_peer_ca_is_trusted() {
    let make = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (own, other) = (make(), make());
    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der()).into();
    #[allow(deprecated, reason = "the provider that the server is built with")]
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = Arc::new(config.with_single_cert(vec![own.cert.der().clone()], key).unwrap()).into();
    let (owner, call) = (node(Habit::Answers(200), Some(tls)).await, Call::new("a", ""));
    let trusting = |pem: String| peers(&[], Trust::of_pem(pem.as_bytes(), "a").unwrap());
    let deadline = Instant::now() + PATIENCE;
    assert!(trusting(own.cert.pem()).call("b", &owner.url, &call, deadline).await.is_ok());
    let refused = trusting(other.cert.pem()).call("b", &owner.url, &call, deadline).await;
    assert!(refused.unwrap_err().into_cause().contains("TLS failed"));
    assert!(Trust::of_pem(own.signing_key.serialize_pem().as_bytes(), "a").is_none());
}

#[test]
fn the_gate_takes_only_the_nodes_token_for_this_node() {
    let peers = peers(&[], Trust::system("a"));
    for (token, to, status) in [
        (Some("Bearer nodes-only"), "here", 200),
        (Some("Bearer nodes-only"), "there", 503),
        (Some("Bearer nodes-onl"), "here", 401),
        (Some("Bearer "), "here", 401),
        (None, "here", 401),
    ] {
        let mut headers = HeaderMap::from_iter([(TO, to.parse().unwrap())]);
        headers.extend(token.map(|token| (AUTHORIZATION, token.parse().unwrap())));
        let found = peers.admit(&headers).map_or_else(|it| it.status().as_u16(), |()| 200);
        assert_eq!(found, status, "{token:?} to {to}");
    }
}
