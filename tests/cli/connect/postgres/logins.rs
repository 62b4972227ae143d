//! What `psql` takes when it connects: old certificates, and a choice among hosts.

use std::fs;
use std::net::TcpListener;

use bidtally_testbed::{PASSWORD, USER};

use super::failover::{primary, standby_of};
use crate::connect::sql::access::folder_at;
use crate::connect::sql::check;
use crate::connect::streaming::folder_with_source;

/// Made by `openssl req -new | openssl x509 -req -signkey key.pem`, with OpenSSL 3.0.
const CERT: &str = include_str!("../../golden/x509-v1/cert.pem");
const KEY: &str = include_str!("../../golden/x509-v1/key.pem");

#[test]
fn certificates_of_version_1_are_taken_where_none_is_verified() {
    let mut database = primary();
    let ca_file = database.service.ca_file().unwrap();
    let other_key = fs::read(ca_file.with_file_name("key.pem")).unwrap();
    fs::write(ca_file.with_file_name("cert.pem"), CERT).unwrap();
    fs::write(ca_file.with_file_name("key.pem"), KEY).unwrap();
    database.sql("ALTER SYSTEM SET ssl_ca_file = '../cert.pem'");
    for version in ["TLSv1.3", "TLSv1.2"] {
        database.sql(&format!("ALTER SYSTEM SET ssl_max_protocol_version = '{version}'"));
        database.service.restart().unwrap();
        assert_eq!(
            database.sql("SELECT version FROM pg_stat_ssl WHERE pid = pg_backend_pid()"),
            [version]
        );
        let connect = |query: &str| {
            let folder = folder_at(&database, &format!("{}?{query}", database.url()), "");
            folder.write("cert.pem", CERT);
            folder.write("key.pem", KEY);
            folder.write("other.pem", &other_key);
            check(&folder)
        };
        connect("sslmode=prefer").exits(0);
        connect("sslmode=require&channel_binding=require").exits(0);
        connect("sslmode=require&sslcert=cert.pem&sslkey=key.pem").exits(0);
        connect("sslcert=cert.pem&sslkey=other.pem")
            .exits(1)
            .says("is not that of the certificate");
        connect("sslrootcert=cert.pem").exits(1).says("X.509 version 1");
    }
}

#[test]
fn target_session_attrs_picks_the_host_that_psql_picks() {
    let first = primary();
    let second = standby_of(&first);
    // The primary alone has this table. It is read-only too, which does not make it a standby.
    first.sql("ALTER TABLE hits RENAME TO on_primary");
    first.sql("ALTER DATABASE postgres SET default_transaction_read_only = on");
    let (main, spare) = (first.service.address(), second.service.address());
    let url = |hosts: &str, role: &str| {
        format!("postgres://{USER}:{PASSWORD}@{hosts}/postgres?target_session_attrs={role}")
    };
    let connect = |url: &str| {
        check(&folder_with_source(&format!(
            "type = 'postgres'\nurl = '{url}'\ntable = 'on_primary'"
        )))
    };
    for hosts in [format!("{main},{spare}"), format!("{spare},{main}"), main.clone(), spare] {
        for role in ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"] {
            let (url, mut psql) = (url(&hosts, role), first.client());
            let by_psql = psql.args(["-d", &url, "-c", "SELECT pg_is_in_recovery()"]).output();
            match &by_psql.unwrap().stdout[..] {
                b"f\n" => connect(&url).exits(0),
                b"t\n" => connect(&url).exits(1).says("there is no table"),
                _ => connect(&url).exits(1).says("against `target_session_attrs`"),
            };
        }
    }
    connect(&url(&main, "master")).exits(2).says("unknown `target_session_attrs`");

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = format!("{},{main}", silent.local_addr().unwrap());
    connect(&format!("{}&connect_timeout=5", url(&hosts, "primary"))).exits(0);
}
