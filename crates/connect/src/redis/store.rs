//! Records as hashes, written by a script that compares revisions.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::{Script, Value, cmd};

use super::nodes::{Nodes, Request};
use crate::bidders::record::{EXPIRES, Field, Key, Kind, REVISION, Record};
use crate::bidders::shards::SHARDS;
use crate::bidders::{Answers, CALL_ROWS_MAX, Put, Store};

const PUT: &str = include_str!("put.lua");
/// How many of a server's keys a check looks through.
const SAMPLE_KEYS: usize = 10_000;

pub struct RedisStore {
    nodes: Nodes,
    prefix: String,
    put_hash: String,
}

impl RedisStore {
    pub fn new(nodes: Nodes, prefix: String) -> Self {
        Self { nodes, prefix, put_hash: Script::new(PUT).get_hash().to_owned() }
    }

    /// The id comes last, after parts that are fixed, so no two ids can spell one key.
    fn spell(&self, key: &Key) -> String {
        format!("{}:{}:{}", self.prefix, key.kind.name(), key.id)
    }

    /// `script` is `EVAL` and the script's text, or `EVALSHA` and its hash.
    fn request(&self, script: [&str; 2], put: &Put) -> Request {
        let (key, record) = (self.spell(put.key), put.record);
        let ttl_ms = put.ttl.map(|ttl| ttl.as_millis().to_string()).unwrap_or_default();
        let mut command = cmd(script[0]);
        command.arg(script[1]).arg(1).arg(&key).arg(put.over_revision_max).arg(ttl_ms);
        command.arg(REVISION).arg(record.revision);
        for (name, field) in &record.fields {
            match field {
                Field::Text(text) => command.arg(name).arg(text),
                Field::Integer(number) => command.arg(name).arg(number),
                Field::Fraction(number) => command.arg(name).arg(number.to_string()),
            };
        }
        if let Some(expires_ms) = record.expires_ms {
            command.arg(EXPIRES).arg(expires_ms);
        }
        if let Some(text) = record.shards_text() {
            command.arg(SHARDS).arg(text);
        }
        for (name, count) in &record.counts {
            let [impressions, capped_until, expires] = (*count).into();
            command.arg(name).arg(format!("[{impressions},{capped_until},{expires}]"));
        }
        Request { key, command }
    }

    fn reply(&self, key: &Key, reply: Value) -> Result<Value, String> {
        match reply {
            // Older servers put a script's error inside one of their own.
            Value::ServerError(error) if error.to_string().contains("WRONGTYPE") => {
                Err(self.foreign(key, "is of another type than a hash"))
            }
            Value::ServerError(error) => {
                Err(format!("{} {}", error.code(), error.details().unwrap_or_default()))
            }
            reply => Ok(reply),
        }
    }

    fn foreign(&self, key: &Key, fault: &str) -> String {
        let id = if key.kind == Kind::Device { "ID" } else { &key.id };
        let key = self.spell(&Key { kind: key.kind, id: id.to_owned() });
        format!("the key {key:?} {fault}; delete it, or set another `prefix`")
    }

    /// Some of the keys that are there already. A user who may not `SCAN` finds none.
    fn sample(&mut self) -> Result<Vec<Key>, String> {
        let mut scan = cmd("SCAN");
        scan.arg(0).arg("MATCH").arg(format!("{}:*", self.prefix)).arg("COUNT").arg(SAMPLE_KEYS);
        let mut keys = Vec::new();
        for reply in self.nodes.ask_each(&scan)? {
            let (_, names): (String, Vec<Vec<u8>>) =
                redis::from_redis_value(reply).unwrap_or_default();
            keys.extend(names.iter().filter_map(|name| {
                let rest = str::from_utf8(name).ok()?.strip_prefix(&self.prefix)?;
                let (kind, id) = rest.strip_prefix(':')?.split_once(':')?;
                let kind = Kind::ALL.into_iter().find(|known| known.name() == kind)?;
                Some(Key { kind, id: id.to_owned() })
            }));
        }
        Ok(keys)
    }
}

impl Store for RedisStore {
    fn check(&mut self) -> Result<(), String> {
        // With no time to live, the script deletes what it has just written.
        let (key, record) = (&Key::PROBE, &Record::default());
        let probe = Put { key, record, over_revision_max: 0, ttl: Some(Duration::ZERO) };
        self.put(&[probe])?.into_iter().try_for_each(|answer| answer.map(drop))?;
        let sample = self.sample()?;
        for keys in sample.iter().chain([key]).collect::<Vec<_>>().chunks(CALL_ROWS_MAX) {
            self.get(keys)?.into_iter().try_for_each(|answer| answer.map(drop))?;
        }
        Ok(())
    }

    fn get(&mut self, keys: &[&Key]) -> Answers<Option<Record>> {
        let request = |key: &&Key| {
            let (key, mut command) = (self.spell(key), cmd("HGETALL"));
            command.arg(&key);
            Request { key, command }
        };
        let requests: Vec<_> = keys.iter().map(request).collect();
        let replies = self.nodes.ask(&requests)?;
        let read = |(key, reply): (&&Key, Value)| match self.reply(key, reply)? {
            Value::Array(items) if items.is_empty() => Ok(None),
            hash => parse(key.kind, hash)
                .map(Some)
                .ok_or_else(|| self.foreign(key, "holds a hash of another shape")),
        };
        Ok(keys.iter().zip(replies).map(read).collect())
    }

    fn put(&mut self, puts: &[Put]) -> Answers<bool> {
        let by_hash = |put| self.request(["EVALSHA", &self.put_hash], put);
        let requests: Vec<_> = puts.iter().map(by_hash).collect();
        let mut replies = self.nodes.ask(&requests)?;

        // A server forgets its scripts when it restarts, and learns one by running it.
        let lacks_script = |index: &usize| matches!(&replies[*index], Value::ServerError(error) if error.code() == "NOSCRIPT");
        let again: Vec<_> = (0..puts.len()).filter(lacks_script).collect();
        let by_text = |&index: &usize| self.request(["EVAL", PUT], &puts[index]);
        let requests: Vec<_> = again.iter().map(by_text).collect();
        for (index, reply) in again.into_iter().zip(self.nodes.ask(&requests)?) {
            replies[index] = reply;
        }
        let read = |(put, reply): (&Put, Value)| Ok(self.reply(put.key, reply)? == Value::Int(1));
        Ok(puts.iter().zip(replies).map(read).collect())
    }
}

fn parse(kind: Kind, hash: Value) -> Option<Record> {
    let mut fields: BTreeMap<String, String> = redis::from_redis_value(hash).ok()?;
    let mut record =
        Record { revision: fields.remove(REVISION)?.parse().ok()?, ..Record::default() };
    let shards = fields.remove(SHARDS);
    if kind == Kind::Device {
        record.expires_ms = Some(fields.remove(EXPIRES)?.parse().ok()?);
        for (name, count) in fields {
            record.counts.insert(name, serde_json::from_str::<[i64; 3]>(&count).ok()?.into());
        }
    }
    record.with_shards(shards.as_deref())
}
