//! TLS on both listeners, and certificates that change while the server runs.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::serve_wire::*;
use crate::server::*;
use crate::support::Folder;

type Identity = CertifiedKey<KeyPair>;
type Secure = Wire<StreamOwned<ClientConnection, TcpStream>>;

const ONE: &str = "{\"site\": \"a\"}";
const FILES: &str = "{ cert = 'hunter2.crt', key = 'hunter2.key' }";

fn identity() -> Identity {
    generate_simple_self_signed(["localhost".to_owned()]).unwrap()
}

fn install(folder: &Folder, identity: &Identity) {
    folder.write("hunter2.crt", identity.cert.pem());
    folder.write("hunter2.key", identity.signing_key.serialize_pem());
}

/// Fails unless the server shows that very certificate.
fn connect(url: &str, trusted: &Identity, protocol: &str) -> io::Result<Secure> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "it picks the provider that the server was built with")]
    let mut config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    let session = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap());
    let (mut session, mut socket) = (session.unwrap(), Wire::open(url).0);
    session.complete_io(&mut socket)?;
    assert_eq!(session.alpn_protocol(), Some(protocol.as_bytes()));
    Ok(Wire(StreamOwned::new(session, socket)))
}

#[test]
fn both_listeners_speak_tls_in_both_protocols() {
    let folder = folder_for(HITS, &format!("ingest_tls = {FILES}\napi_tls = {FILES}"));
    let identity = identity();
    install(&folder, &identity);
    let server = Server::start(&folder);
    assert!(server.ingest.starts_with("https://") && server.api.starts_with("https://"));

    let large = ONE.repeat(100_000);
    let mut http1 = connect(&server.ingest, &identity, "http/1.1").unwrap();
    http1.send(post_head(large.len(), "")).send(large).expect(200, "\"accepted\":100000");
    let mut http2 = connect(&server.ingest, &identity, "h2").unwrap();
    http2.start_http2(&[]).post_headers(1).frame(DATA, END_STREAM, 1, ONE.as_bytes());
    http2.expect_data(1, "\"accepted\":1");
    Wire::open(&server.ingest).send(post_head(ONE.len(), "") + ONE).expect_close();

    let mut api = connect(&server.api, &identity, "http/1.1").unwrap();
    api.send("POST /v1/flush HTTP/1.1\r\nHost: localhost\r\n\r\n").expect(200, "");
    assert_eq!(totals(&folder, "sites"), ["a,100001"]);
}

#[test]
fn a_handshake_that_stalls_times_out() {
    let folder = folder_for(HITS, &format!("ingest_tls = {FILES}\nheader_timeout = '200ms'"));
    install(&folder, &identity());
    let server = Server::start(&folder);
    Wire::open(&server.ingest).send([22, 3, 1, 2, 0, 1]).expect_close();
}

#[test]
fn a_new_certificate_is_loaded_and_a_bad_one_is_not() {
    let folder = folder_for(HITS, &format!("ingest_tls = {FILES}"));
    let (old, new) = (identity(), identity());
    install(&folder, &old);
    let server = Server::start(&folder);
    let serves = |identity| connect(&server.ingest, identity, "http/1.1").is_ok();

    folder.write("hunter2.crt", new.cert.pem());
    wait_until("the mismatch is logged", || {
        server.log().contains("not the certificate's; keeping")
    });
    assert!(serves(&old) && !serves(&new));
    let mut begun = connect(&server.ingest, &old, "http/1.1").unwrap();
    begun.send(post_head(ONE.len(), ""));
    install(&folder, &new);
    wait_until("the new certificate is served", || serves(&new));
    begun.send(ONE).expect(200, "\"accepted\":1");

    std::fs::remove_file(folder.path("hunter2.key")).unwrap();
    wait_until("the loss is logged", || server.log().contains("cannot read the `key` file"));
    assert!(serves(&new) && !server.log().contains("hunter2"));
}

#[test]
fn files_that_cannot_be_used_stop_the_start_and_are_not_quoted() {
    let folder = folder_for(HITS, &format!("api_tls = {FILES}"));
    let refused = |cause| {
        let stderr =
            folder.bidtally("serve -c config.toml").exits(2).says("`api_tls`").says(cause).stderr;
        assert!(!stderr.contains("hunter2"), "{stderr}");
        folder.bidtally("check -c config.toml").exits(2).says(cause);
    };
    refused("cannot read the `cert` file");
    install(&folder, &identity());
    folder.write("hunter2.key", "-----BEGIN hunter2");
    refused("no unencrypted PEM private key");
    folder.write("hunter2.crt", "hunter2");
    refused("not a whole PEM certificate");
}
