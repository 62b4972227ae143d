//! A prefix in an Aerospike namespace, as the suites see it.

use std::env;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aerospike::{
    AdminPolicy, AuthMode, Bin, Bins, Client, ClientPolicy, Key, PartitionFilter, QueryPolicy,
};
use aerospike::{ReadPolicy, Record, ResultCode, Statement, Value as Stored, WritePolicy};
use bidtally_testbed::Service;
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::connect::bidders::{Shelf, fresh_prefix};
use crate::connect::suite::{
    BooksSink, Case, Connector, DevicesSink, EventsSink, Fault, Row, WRONG_PASSWORD, eventually,
};
use crate::server::PATIENCE;

const PATIENCE_MS: u32 = PATIENCE.as_millis() as u32;

/// There is one server, and some tests restart it.
static TURN: Mutex<()> = Mutex::new(());

pub struct Aerospike {
    pub service: Service,
    pub namespace: String,
    prefix: String,
    client: Client,
    runtime: Runtime,
    _turn: MutexGuard<'static, ()>,
}

impl Aerospike {
    pub fn find() -> Self {
        let service = Service::aerospike().unwrap();
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let client = connect(&runtime, &service);
        let namespace = Some(service.database()).filter(|name| !name.is_empty()).unwrap_or("test");
        let (namespace, prefix) = (namespace.to_owned(), fresh_prefix());
        Self { service, namespace, prefix, client, runtime, _turn }
    }

    /// In the namespace that has no `nsup-period`.
    pub fn find_without_ttl() -> Self {
        let namespace = env::var("BIDTALLY_TEST_AEROSPIKE_NO_TTL");
        let namespace = namespace.expect("BIDTALLY_TEST_AEROSPIKE_NO_TTL must be set");
        Self { namespace, ..Self::find() }
    }

    pub fn restart(&mut self, while_down: &mut dyn FnMut()) {
        self.service.outage(while_down).unwrap();
        self.client = connect(&self.runtime, &self.service);
    }

    fn key(&self, kind: &str, id: &str) -> Key {
        Key::new(&self.namespace, format!("{}_{kind}", self.prefix), id.into()).unwrap()
    }

    pub fn record(&self, kind: &str, id: &str) -> Option<Record> {
        let mut policy = ReadPolicy::default();
        policy.base_policy.total_timeout = PATIENCE_MS;
        match self.runtime.block_on(self.client.get(&policy, &self.key(kind, id), Bins::All)) {
            Err(error) if error.matches(&[ResultCode::KeyNotFoundError]) => None,
            record => Some(record.unwrap()),
        }
    }

    /// Every record of a set, with each bin in its own type.
    pub fn scan(&self, kind: &str) -> Vec<Value> {
        let set = format!("{}_{kind}", self.prefix);
        let statement = Statement::new(&self.namespace, &set, Bins::All);
        let scan = async {
            let policy = QueryPolicy::default();
            let records = self.client.query(&policy, PartitionFilter::all(), statement).await;
            let (mut records, mut rows) = (std::pin::pin!(records.unwrap().into_stream()), vec![]);
            while let Some(record) = records.next().await {
                rows.push(bins(&record.unwrap()));
            }
            rows
        };
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, scan).await.unwrap() })
    }
}

fn connect(runtime: &Runtime, service: &Service) -> Client {
    let mut policy = ClientPolicy { timeout: PATIENCE_MS, ..ClientPolicy::default() };
    if !service.user().is_empty() {
        policy.auth_mode = AuthMode::Internal(service.user(), service.password());
    }
    let mut client = None;
    // A node listens before it has formed its cluster.
    eventually("Aerospike is ready", || {
        let made = runtime.block_on(Client::new(&policy, &service.address()));
        made.map(|made| client = Some(made)).map_err(|error| error.to_string())
    });
    client.unwrap()
}

fn write_policy() -> WritePolicy {
    let mut policy = WritePolicy::default();
    policy.base_policy.total_timeout = PATIENCE_MS;
    policy
}

fn bins(record: &Record) -> Value {
    record.bins.iter().map(|(name, value)| (name, to_json(value))).collect()
}

fn to_json(value: &Stored) -> Value {
    match value {
        Stored::Bool(truth) => json!(truth),
        Stored::Int(number) => json!(number),
        Stored::Float(number) => json!(f64::from(number)),
        Stored::String(text) => json!(text),
        Stored::List(items) => items.iter().map(to_json).collect(),
        Stored::SortedMap(map) => map.iter().map(|(k, v)| (k.to_string(), to_json(v))).collect(),
        other => panic!("the layout has nothing like {other:?}"),
    }
}

impl Shelf for Aerospike {
    fn keys(&self) -> String {
        let (url, prefix) = (self.service.url_of(&self.namespace), &self.prefix);
        format!("type = 'aerospike'\nurl = '{url}'\nprefix = '{prefix}'\nbatch_wait = '100ms'")
    }

    fn read(&self, kind: &str, id: &str) -> Option<Value> {
        let mut flat = json!({});
        for (name, value) in bins(&self.record(kind, id)?).as_object().unwrap().clone() {
            match value {
                Value::Object(counts) => flat.as_object_mut().unwrap().extend(counts),
                Value::Number(number) => flat[name] = number.to_string().into(),
                text => flat[name] = text,
            }
        }
        Some(flat)
    }

    fn ttl(&self, kind: &str, id: &str) -> Option<Duration> {
        self.record(kind, id).unwrap().time_to_live()
    }

    fn delete(&self, kind: &str, id: &str) {
        self.runtime.block_on(self.client.delete(&write_policy(), &self.key(kind, id))).unwrap();
    }

    fn spoil(&self, kind: &str, id: &str) {
        let (key, bins) = (self.key(kind, id), [Bin::new("revision", "theirs".into())]);
        self.runtime.block_on(self.client.put(&write_policy(), &key, &bins)).unwrap();
    }
}

impl Connector for Aerospike {
    fn create(&mut self, _case: &Case) -> String {
        self.keys()
    }

    fn faults(&mut self, _case: &Case, table: &str) -> Vec<Fault> {
        let [right, wrong] = [&self.namespace, "absent"].map(|name| self.service.url_of(name));
        let mut faults =
            vec![Fault::new(table.replace(&right, &wrong), "there is no namespace `absent`")];
        let policy = AdminPolicy { timeout: PATIENCE_MS };
        let about = self.runtime.block_on(self.client.info(&policy, &["edition"])).unwrap();
        if about["edition"].contains("Community") {
            let table = format!("{table}\nuser = 'me'\npassword = '{WRONG_PASSWORD}'");
            faults.push(Fault::new(table, "takes no user or password"));
        }
        faults
    }

    fn outage(&mut self, _case: &Case, while_down: &mut dyn FnMut()) {
        self.restart(while_down);
    }
}

impl BooksSink for Aerospike {
    fn balance(&mut self, _case: &Case, account: &str) -> Option<String> {
        self.field("account", account, "balance").as_str().map(str::to_owned)
    }

    fn status(&mut self, _case: &Case, campaign: &str) -> Option<String> {
        self.field("campaign", campaign, "status").as_str().map(str::to_owned)
    }
}

impl DevicesSink for Aerospike {
    fn impressions(&mut self, _case: &Case, campaign: &str, device: &str) -> Option<u64> {
        self.field("device", device, &format!("campaign:{campaign}"))[0].as_u64()
    }
}

impl EventsSink for Aerospike {
    fn events(&mut self, _case: &Case) -> Vec<Row> {
        self.scan("event")
    }
}
