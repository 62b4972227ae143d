//! Sends each command to the server that has its key. A lone server is a cluster of one.
//!
//! The client crate's pipelines wait out a timeout once for each reply, and those for a cluster
//! follow no redirection, so this uses plain connections.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use redis::cluster_routing::Slot;
use redis::{Cmd, RedisError, Value, cmd};

use super::access::{Access, Connection};
use crate::bidders::settings::Address;

/// The codes of replies after which the server may no longer be the one to ask.
const LOOK_ELSEWHERE: [&str; 6] =
    ["MOVED", "READONLY", "MASTERDOWN", "CLUSTERDOWN", "LOADING", "NOAUTH"];

/// A command, and the one key that it touches.
pub struct Request {
    pub key: String,
    pub command: Cmd,
}

pub struct Nodes {
    seed: Address,
    access: Access,
    /// The cluster's primaries, as last learned. They serve as seeds too.
    primaries: Vec<Address>,
    /// Indexes into `primaries`. A slot that is missing goes to the first.
    owners: HashMap<Slot, usize>,
    /// The names that nodes announce beside their addresses.
    hostnames: BTreeMap<Address, String>,
    /// Emptied by any failure, and then `primaries` is asked for again.
    connections: BTreeMap<Address, Connection>,
}

impl Nodes {
    pub fn new(seed: Address, access: Access) -> Self {
        let primaries = vec![seed.clone()];
        let (owners, hostnames, connections) = Default::default();
        Self { seed, access, primaries, owners, hostnames, connections }
    }

    /// The replies in order, with the server's errors among them. Commands must be safe to repeat.
    pub fn ask(&mut self, requests: &[Request]) -> Result<Vec<Value>, String> {
        // A restart, an idle timeout or a moved slot is mended by connecting again.
        let was_connected = !self.connections.is_empty();
        let mut attempt = || self.route(requests).inspect_err(|_| self.connections.clear());
        match attempt() {
            Err(_) if was_connected => attempt(),
            replies => replies,
        }
    }

    fn route(&mut self, requests: &[Request]) -> Result<Vec<Value>, String> {
        if self.connections.is_empty() {
            self.discover()?;
        }
        let mut shares = BTreeMap::<usize, Vec<usize>>::new();
        for (index, request) in requests.iter().enumerate() {
            let owner = self.owners.get(&Slot::for_key(&request.key)).copied().unwrap_or(0);
            shares.entry(owner).or_default().push(index);
        }
        let mut replies = vec![Value::Nil; requests.len()];
        for (owner, share) in shares {
            let address = self.primaries[owner].clone();
            let commands: Vec<_> = share.iter().map(|&index| &requests[index].command).collect();
            for (index, reply) in share.into_iter().zip(self.exchange(&address, &commands)?) {
                replies[index] = self.follow(&address, &requests[index].command, reply)?;
            }
        }
        Ok(replies)
    }

    /// Follows a key whose slot is being moved, and fails on replies that say to look elsewhere.
    fn follow(&mut self, from: &Address, command: &Cmd, reply: Value) -> Result<Value, String> {
        let Value::ServerError(error) = &reply else { return Ok(reply) };
        let error = RedisError::from(error.clone());
        match (error.code(), error.redirect_node().and_then(|(to, _)| to.rsplit_once(':'))) {
            (Some("ASK"), Some((host, port))) => {
                let port = port.parse().map_err(|_| self.access.explain(from, &error))?;
                let to = neighbour(from, host, port);
                Ok(self.exchange(&to, &[&cmd("ASKING"), command])?.swap_remove(1))
            }
            _ if LOOK_ELSEWHERE.iter().any(|code| has_code(&error, code)) => {
                Err(self.access.explain(from, &error))
            }
            _ => Ok(reply),
        }
    }

    fn discover(&mut self) -> Result<(), String> {
        let mut others = self.primaries.clone();
        others.retain(|other| *other != self.seed);
        let Err(failure) = self.learn_from(&self.seed.clone()) else { return Ok(()) };
        if others.iter().any(|other| self.learn_from(other).is_ok()) {
            Ok(())
        } else {
            Err(failure)
        }
    }

    fn learn_from(&mut self, address: &Address) -> Result<(), String> {
        let reply = self.exchange(address, &[cmd("CLUSTER").arg("SLOTS")]);
        let reply = reply.inspect_err(|_| self.connections.clear())?;
        (self.primaries, self.owners) = Default::default();
        // A lone server answers with an error.
        let ranges = reply[0].as_sequence().unwrap_or_default();
        for range in ranges.iter().filter_map(|range| SlotRange::read(address, range)) {
            let SlotRange { slots, primary, hostname } = range;
            self.hostnames.extend(hostname.map(|name| (primary.clone(), name)));
            let owner = self.primaries.iter().position(|known| *known == primary);
            let owner = owner.unwrap_or_else(|| {
                self.primaries.push(primary);
                self.primaries.len() - 1
            });
            self.owners.extend(slots.map_while(Slot::new).map(|slot| (slot, owner)));
        }
        if self.primaries.is_empty() {
            self.primaries.push(address.clone());
        }
        Ok(())
    }

    /// One round trip, with a reply for each command.
    fn exchange(&mut self, address: &Address, commands: &[&Cmd]) -> Result<Vec<Value>, String> {
        let connection = match self.connections.entry(address.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                // Many clusters have one certificate, for the name that clients are given.
                let announced = self.hostnames.get(address).into_iter();
                let aliases: Vec<_> = announced.chain([&self.seed.host]).map(|it| &**it).collect();
                entry.insert(self.access.open(address, &aliases)?)
            }
        };
        connection.exchange(commands).map_err(|error| self.access.explain(address, &error))
    }

    /// Asks each primary the same thing. Call it after [`ask`](Self::ask), which finds them.
    pub fn ask_each(&mut self, command: &Cmd) -> Result<Vec<Value>, String> {
        let mut replies = Vec::new();
        for address in self.primaries.clone() {
            let reply = self.exchange(&address, &[command]);
            replies.extend(reply.inspect_err(|_| self.connections.clear())?);
        }
        Ok(replies)
    }
}

/// Before Redis 7, an error inside a script comes as `ERR Error running script ...: -CODE ...`.
fn has_code(error: &RedisError, code: &str) -> bool {
    error.code() == Some(code) || error.to_string().contains(&format!(" -{code} "))
}

/// One element of the reply to `CLUSTER SLOTS`.
struct SlotRange {
    slots: RangeInclusive<u16>,
    primary: Address,
    hostname: Option<String>,
}

impl SlotRange {
    /// Reads `[first slot, last slot, [host, port, id, [name, value, ...]], replicas...]`.
    fn read(asked: &Address, range: &Value) -> Option<Self> {
        let [Value::Int(first), Value::Int(last), primary, ..] = range.as_sequence()? else {
            return None;
        };
        let [host, Value::Int(port), rest @ ..] = primary.as_sequence()? else { return None };
        let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
        let details: Option<BTreeMap<String, String>> =
            rest.get(1).and_then(|details| redis::from_redis_value_ref(details).ok());
        Some(Self {
            slots: u16::try_from(*first).ok()?..=u16::try_from(*last).ok()?,
            primary: neighbour(asked, &host.unwrap_or_default(), u16::try_from(*port).ok()?),
            hostname: details.and_then(|mut details| details.remove("hostname")),
        })
    }
}

/// A node that gives no host means its own.
fn neighbour(asked: &Address, host: &str, port: u16) -> Address {
    Address { host: if host.is_empty() { &asked.host } else { host }.to_owned(), port }
}
