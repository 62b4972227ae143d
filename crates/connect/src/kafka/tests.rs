//! Tests of the settings, and of where a partition is read from.

use std::sync::Arc;

use bidtally_plan::{Config, ConfigError};
use bidtally_store::RealDisk;

use super::offsets::{Start, find_loss, stored};
use crate::{open_sinks, open_sources};

const PLAN: &str = "streams.hits.fields = { site = 'string', revision = 'uint' }
    rollups.sites = { stream = 'hits', keys = ['site'] }";

fn parse(table: &str) -> Config {
    Config::parse(&format!("{PLAN}\n{table}"), "a.toml".as_ref(), &|_| None).unwrap()
}

/// The source's identity.
fn open(keys: &str) -> Result<String, ConfigError> {
    let config = parse(&format!("[sources.a]\ntype = 'kafka'\nstream = 'hits'\n{keys}"));
    Ok(open_sources(&config)?.remove(0).identity)
}

#[track_caller]
fn assert_refused(keys: &str, cause: &str) {
    let error = open(keys).unwrap_err().to_string();
    assert!(error.contains(cause), "{cause:?} is not in:\n{error}");
    assert!(!error.contains("hunter2"), "{error}");
}

#[test]
fn positions_outlive_a_change_of_brokers_or_share() {
    let identity = open("url = 'kafka://a:1/bids'").unwrap();
    assert_eq!(identity, "hits from the Kafka topic bids");
    assert_eq!(open("url = 'kafka://b:2,[::1]:3/bids'\npartitions = [1]").unwrap(), identity);
    assert_ne!(open("url = 'kafka://a:1/bids'\norigin = 'east'").unwrap(), identity);
}

#[test]
fn sources_may_share_a_topic_but_no_partition() {
    let both = |first: &str, second: &str| {
        let topic = "type = 'kafka'\nstream = 'hits'\nurl = 'kafka://a:1/bids'";
        let tables = format!("[sources.a]\n{topic}\n{first}\n[sources.b]\n{topic}\n{second}");
        open_sources(&parse(&tables)).map_err(|error| error.message().to_owned())
    };
    let shares = both("partitions = [0, 1]", "partitions = [2]").unwrap();
    assert_eq!(shares[0].identity, shares[1].identity);
    assert_eq!(shares[1].placement.share, ["partition 2"]);
    let error = both("partitions = [0, 1]", "partitions = [1, 2]").err().unwrap();
    assert!(error.contains("would both read partition 1 of"), "{error}");
    let error = both("", "partitions = [1, 2]").err().unwrap();
    assert!(error.contains("would both read hits from"), "{error}");
}

#[test]
fn bad_settings_are_named() {
    assert_refused("url = 'kafka://a:1'", "not a Kafka topic's URL");
    assert_refused("url = 'kafka://a/bids'", "a host and a port");
    assert_refused("url = 'kafka://a:1,/bids'", "a host and a port");
    assert_refused("url = 'kafka://a:1/^b.*'", "a topic's name is");
    assert_refused("url = 'kafka://me:hunter2@a:1/bids'", "only brokers and a topic");
    for (keys, cause) in [
        ("password = 'hunter2'", "needs the key `sasl`"),
        ("sasl = 'plain'\npassword = 'hunter2'", "needs the key `username`"),
        ("sasl = 'oauthbearer'", "needs the key `oauth_token_url`"),
        ("sasl = 'oauthbearer'\noauth_token_url = 'ftp://a'", "an `https://` URL"),
        ("sasl = 'oauthbearer'\noauth_token_url = 'https://a'", "key `oauth_client_id`"),
        ("sasl = 'oauthbearer'\noauth_token_file = 'a'\noauth_scope = 'b'", "this key's place"),
        ("sasl = 'oauthbearer'\noauth_token_file = 'a'\noauth_extensions.a_b = 'c'", "is letters"),
        ("sasl = 'oauthbearer'\nusername = 'me'", "applies only if `sasl` is \"plain\""),
        ("oauth_token_file = 'a'", "set it to \"oauthbearer\""),
        ("sasl = 'aws-msk-iam'\ntls = false", "only over TLS"),
        ("sasl = 'aws-msk-iam'\nregion = 'a/b'", "a region looks like"),
        ("sasl = 'aws-msk-iam'\nsecret_access_key = 'hunter2'", "needs the key `access_key_id`"),
        ("properties.'sasl.oauthbearer.method' = 'oidc'", "start with `oauth_`"),
        ("tls_cert = 'a.pem'", "needs the key `tls_key`"),
        ("tls = false\ntls_ca = 'a.pem'", "need TLS on"),
        ("tls_key = '-----BEGIN hunter2'", "a file's path"),
        ("partitions = []", "is empty"),
        ("partitions = [-1]", "must be from 0"),
        ("timeout = '10ms'", "from 1s to 5m"),
        ("properties.'fetch.min.byte' = 1", "No such configuration property"),
        ("properties.'queued.min.messages' = 0", "outside allowed range"),
        ("properties.'sasl.password' = 'hunter2'", "use `password`"),
    ] {
        assert_refused(&format!("url = 'kafka://a:1/bids'\n{keys}"), cause);
    }
}

#[test]
fn no_spelling_of_a_property_overrides_what_exactness_needs() {
    for name in ["acks", "'topic.acks'", "isolation.level", "'topic.auto.offset.reset'", "retries"]
    {
        assert_refused(&format!("url = 'kafka://a:1/bids'\nproperties.{name} = '1'"), "is fixed");
    }
    let tuned = "url = 'kafka://a:1/bids'
        [sources.a.properties]
        client.rack = 'a'
        'topic.metadata.refresh.interval.ms' = 1000
        'socket.nagle.disable' = true";
    open(tuned).unwrap();
}

#[test]
fn a_column_may_not_hide_the_revision() {
    let config = parse(
        "rollups.edits = { stream = 'hits', keys = ['revision'] }
         sinks.a = { type = 'kafka', url = 'kafka://a:1/totals' }",
    );
    let error = open_sinks(&config, Arc::new(RealDisk)).err().unwrap().to_string();
    assert!(error.contains("the rollup `edits` has a column `revision`"), "{error}");
}

#[test]
fn a_partition_added_later_is_read_whole() {
    assert_eq!(Start::Latest.of_partition(2, 3), Start::Latest);
    assert_eq!(Start::Latest.of_partition(3, 3), Start::Earliest);
    assert_eq!(Start::Group.of_partition(3, 3), Start::Group);
    assert_eq!(Start::Group.of_partition(0, 0), Start::Earliest);
}

#[test]
fn an_offset_outside_what_is_kept_is_a_loss() {
    let resume_at = |next, has_id| find_loss(next, &(10..20), has_id).map(|loss| loss.resume_at);
    assert_eq!([10, 20].map(|next| resume_at(next, true)), [None, None]);
    assert_eq!(resume_at(9, true), Some(10));
    // The same topic, cut short, must not be counted again.
    assert_eq!(resume_at(21, true), Some(20));
    assert_eq!(resume_at(21, false), Some(10));
    assert!(stored(&[("a".into(), "-1".into())].into(), "a").is_err());
}
