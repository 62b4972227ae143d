//! Against Valkey.

mod cluster;

use std::collections::BTreeMap;
use std::time::Duration;

use bidtally_testbed::{PASSWORD, Proxy, Service, System};
use redis::{ConnectionLike, FromRedisValue};
use serde_json::{Value, json};

use super::bidders::direct::{self, books, sink};
use super::bidders::{Shelf, assert_fails, assert_refused, fresh_prefix, plan, serving};
use super::suite::{self, BooksSink, Case, Connector, DevicesSink, Fault, WRONG_PASSWORD};
use crate::server::{PATIENCE, Server, folder_for, wait_until};

struct Valkey {
    service: Service,
    prefix: String,
    is_cluster: bool,
}

fn run<T: FromRedisValue>(connection: &mut dyn ConnectionLike, words: &[&str]) -> T {
    redis::cmd(words[0]).arg(&words[1..]).query(connection).unwrap()
}

fn ask<T: FromRedisValue>(service: &Service, words: &[&str]) -> T {
    let client = redis::Client::open(service.url()).unwrap();
    let mut connection = client.get_connection_with_timeout(PATIENCE).unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    run(&mut connection, words)
}

fn table(url: &str) -> String {
    format!("type = 'redis'\nurl = '{url}'\n")
}

impl Valkey {
    fn start() -> Self {
        Self::on(Service::start(System::Valkey).unwrap())
    }

    /// For a test that changes the whole server.
    fn start_own() -> Self {
        Self::on(Service::start_own(System::Valkey).unwrap())
    }

    fn on(service: Service) -> Self {
        Self { service, prefix: fresh_prefix(), is_cluster: false }
    }

    fn about<T: FromRedisValue>(&self, command: &str, kind: &str, id: &str, rest: &[&str]) -> T {
        let key = format!("{}:{kind}:{id}", self.prefix);
        let words = [&[command, &key], rest].concat();
        if !self.is_cluster {
            return ask(&self.service, &words);
        }
        let client = redis::cluster::ClusterClient::builder([self.service.url()]);
        let client = client.connection_timeout(PATIENCE).response_timeout(PATIENCE);
        run(&mut client.build().unwrap().get_connection().unwrap(), &words)
    }
}

impl Shelf for Valkey {
    fn keys(&self) -> String {
        format!("{}prefix = '{}'\nbatch_wait = '100ms'", table(self.service.url()), self.prefix)
    }

    fn read(&self, kind: &str, id: &str) -> Option<Value> {
        let hash: BTreeMap<String, String> = self.about("HGETALL", kind, id, &[]);
        let member = |(name, text): (&String, &String)| {
            let count = name.contains(':').then(|| serde_json::from_str(text).unwrap());
            (name.clone(), count.unwrap_or_else(|| json!(text)))
        };
        (!hash.is_empty()).then(|| hash.iter().map(member).collect())
    }

    fn ttl(&self, kind: &str, id: &str) -> Option<Duration> {
        let ttl_ms: i64 = self.about("PTTL", kind, id, &[]);
        (ttl_ms != -1).then(|| Duration::from_millis(ttl_ms.try_into().unwrap()))
    }

    fn delete(&self, kind: &str, id: &str) {
        self.about("DEL", kind, id, &[])
    }

    fn spoil(&self, kind: &str, id: &str) {
        self.about("SET", kind, id, &["theirs"])
    }
}

impl Connector for Valkey {
    fn create(&mut self, _case: &Case) -> String {
        self.keys()
    }

    fn faults(&mut self, _case: &Case, table: &str) -> Vec<Fault> {
        let (service, taken) = (&self.service, fresh_prefix());
        ask::<()>(service, &["SET", &format!("{taken}:campaign:c1"), "theirs"]);
        let with_url = |url: String| table.replace(service.url(), &url);
        let mut faults = vec![
            Fault::new(table.replace(&self.prefix, &taken), "campaign:c1\" is of another type"),
            Fault::new(with_url(service.url_of("99999")), "database"),
        ];
        if !service.password().is_empty() {
            let wrong = with_url(service.url_with_password(WRONG_PASSWORD));
            faults.push(Fault::new(wrong, "refused the user or password"));
            faults.push(Fault::new(with_url(service.endpoint()), "needs a password"));
        }
        faults
    }

    fn outage(&mut self, _case: &Case, while_down: &mut dyn FnMut()) {
        self.service.outage(while_down).unwrap();
    }
}

impl BooksSink for Valkey {
    fn balance(&mut self, _case: &Case, account: &str) -> Option<String> {
        self.about("HGET", "account", account, &["balance"])
    }

    fn status(&mut self, _case: &Case, campaign: &str) -> Option<String> {
        self.about("HGET", "campaign", campaign, &["status"])
    }
}

impl DevicesSink for Valkey {
    fn impressions(&mut self, _case: &Case, campaign: &str, device: &str) -> Option<u64> {
        self.field("device", device, &format!("campaign:{campaign}"))[0].as_u64()
    }
}

#[test]
fn suite_of_books() {
    suite::books(&mut Valkey::start());
}

#[test]
fn suite_of_devices() {
    suite::devices(&mut Valkey::start());
}

super::bidders::shared_cases!(Valkey::start());

#[test]
fn a_server_that_comes_back_empty_gets_the_books_again() {
    let mut valkey = Valkey::start_own();
    let folder = folder_for(&plan(&valkey.keys()), "");
    let server = Server::with_campaign(&folder, json!({ "paused": true }));
    server.flush();
    valkey.service.outage(&mut || {}).unwrap();
    ask::<()>(&valkey.service, &["FLUSHALL"]);
    wait_until("the campaign is back", || valkey.field("campaign", "c1", "status") == "paused");
    wait_until("the account is back", || valkey.field("account", "acme", "balance") == "0");
    wait_until("the log says so", || server.log().contains("all are put back"));
}

/// The old primary stays up as a replica, and keeps the sink's connection open.
fn the_sink_follows_a_failover(start: fn() -> Service) {
    let (old, new) = (Valkey::on(start()), start());
    let new = Valkey { prefix: old.prefix.clone(), ..Valkey::on(new) };
    let proxy = Proxy::start(old.service.port()).unwrap();
    let keys = old.keys().replace(&old.service.address(), &format!("127.0.0.1:{}", proxy.port()));
    let mut sink = sink(&keys);
    sink.write_books(&books(1, &["a"], "1")).unwrap();

    proxy.set_target(new.service.port());
    ask::<()>(&old.service, &["CONFIG", "SET", "masterauth", PASSWORD]);
    ask::<()>(&old.service, &["REPLICAOF", new.service.host(), &new.service.port().to_string()]);
    sink.write_books(&books(2, &["a"], "2")).unwrap();
    assert_eq!(new.field("account", "a", "balance"), "2");
}

#[test]
fn a_failover_of_redis_6_is_followed() {
    the_sink_follows_a_failover(|| Service::start_redis_6().unwrap());
}

#[test]
fn a_failover_of_valkey_is_followed() {
    the_sink_follows_a_failover(|| Service::start_own(System::Valkey).unwrap());
}

#[test]
fn a_hash_of_another_shape_is_left_alone() {
    let valkey = Valkey::start();
    valkey.about::<()>("HSET", "account", "a", &["balance", "theirs"]);
    let mut sink = sink(&valkey.keys());
    assert_fails(sink.connect(), "account:a\" holds a hash of another shape");
    assert_fails(sink.write_books(&books(1, &["a"], "1")), "another shape");
    assert_eq!(valkey.read("account", "a"), Some(json!({ "balance": "theirs" })));
}

#[test]
fn a_full_server_is_named_and_keeps_what_it_has() {
    let valkey = Valkey::start_own();
    let mut sink = sink(&valkey.keys());
    sink.write_books(&books(1, &["a"], "1")).unwrap();
    ask::<()>(&valkey.service, &["CONFIG", "SET", "maxmemory", "1"]);
    assert_fails(sink.connect(), "maxmemory");
    assert_fails(sink.write_books(&books(2, &["a"], "2")), "maxmemory");
    assert_eq!(valkey.field("account", "a", "balance"), "1");
}

#[test]
fn a_user_needs_only_the_documented_commands() {
    let valkey = Valkey::start_own();
    let rules = "ACL SETUSER few on >p/w#? ~app:ads:* \
                 +eval +evalsha +hget +hgetall +hset +exists +del +pexpire +select";
    ask::<()>(&valkey.service, &rules.split(' ').collect::<Vec<_>>());
    let url = format!("redis://few@{}/3", valkey.service.address());
    let keys = format!("{}password = 'p/w#?'\n", table(&url));
    assert_fails(sink(&keys).connect(), "NOPERM");

    let mut sink = sink(&format!("{keys}prefix = 'app:ads'"));
    sink.connect().unwrap();
    sink.write_books(&books(1, &["a"], "1")).unwrap();
    sink.write_devices(&[direct::seen("d", 1, "a", direct::now_ms() + direct::HOUR_MS)]).unwrap();
    let keyspace: String = ask(&valkey.service, &["INFO", "keyspace"]);
    assert!(keyspace.contains("db3:keys=3,expires=1"), "{keyspace}");
}

#[test]
fn tls_checks_the_certificate() {
    let valkey = Valkey::start_own();
    let (service, prefix) = (&valkey.service, &valkey.prefix);
    let url = format!("rediss://:{}@127.0.0.1:{}", service.password(), service.tls_port().unwrap());
    let keys = format!("{}prefix = '{prefix}'\n", table(&url));
    assert_fails(sink(&keys).connect(), "certificate");
    assert_fails(sink(&format!("{keys}ca_file = 'absent.pem'")).connect(), "absent.pem");

    let mut sink = sink(&format!("{keys}ca_file = '{}'", service.ca_file().unwrap().display()));
    sink.write_books(&books(1, &["a"], "1")).unwrap();
    assert_eq!(valkey.field("account", "a", "balance"), "1");
}

#[test]
fn a_silent_server_times_out() {
    serving::a_silent_server_times_out("redis", "0", "did not answer within 200ms");
}

#[test]
fn bad_settings_are_refused() {
    serving::bad_settings_are_refused("redis", "0");
    let keys = table("redis://127.0.0.1");
    assert_refused(&plan(&table("redis://127.0.0.1/ads")), "database's number");
    assert_refused(&plan(&format!("{keys}events = true")), "does not take events");
    assert_refused(&plan(&format!("{keys}ca_file = 'a.pem'")), "rediss://");
    assert_refused(&plan(&format!("{keys}prefix = 'a:device'")), "a shorter prefix");
}
