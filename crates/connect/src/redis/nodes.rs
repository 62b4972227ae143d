//! Sends each command to the server that has its key. A lone server is a cluster of one.
//!
//! The client crate's pipelines wait out a timeout once for each reply, and those for a cluster
//! follow no redirection, so this uses its plain connections.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use redis::cluster_routing::Slot;
use redis::{Cmd, Connection, RedisError, Value, cmd};

use super::access::Access;
use crate::bidders::settings::Address;

/// A command, and the one key that it touches.
pub struct Request {
    pub key: String,
    pub command: Cmd,
}

pub struct Nodes {
    seed: Address,
    access: Access,
    /// As last learned. They serve as seeds too.
    primaries: Vec<Address>,
    /// Indexes into `primaries`. A slot that is missing goes to the first.
    owners: HashMap<Slot, usize>,
    /// Emptied by any failure, and then `primaries` is asked for again.
    connections: BTreeMap<Address, Connection>,
}

impl Nodes {
    pub fn new(seed: Address, access: Access) -> Self {
        let primaries = vec![seed.clone()];
        Self { seed, access, primaries, owners: HashMap::new(), connections: BTreeMap::new() }
    }

    /// The replies in order, with the server's errors among them. Commands must be safe to repeat.
    pub fn ask(&mut self, requests: &[Request]) -> Result<Vec<Value>, String> {
        // A restart, an idle timeout or a moved slot is mended by connecting again.
        let mut has_second_try = !self.connections.is_empty();
        loop {
            let replies = self.route(requests);
            if replies.is_ok() {
                return replies;
            }
            self.connections.clear();
            if !std::mem::take(&mut has_second_try) {
                return replies;
            }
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
            (Some("MOVED" | "READONLY" | "CLUSTERDOWN" | "LOADING" | "NOAUTH"), _) => {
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
        for (slots, primary) in ranges.iter().filter_map(|range| primary_of(address, range)) {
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
            Entry::Vacant(entry) => entry.insert(self.access.open(address)?),
        };
        let mut packed = Vec::new();
        commands.iter().for_each(|command| command.write_packed_command(&mut packed));
        let sent = connection.send_packed_command(&packed);
        let replies =
            sent.and_then(|()| commands.iter().map(|_| connection.recv_response()).collect());
        replies.map_err(|error| self.access.explain(address, &error))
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

/// Reads `[first slot, last slot, [host, port, ...], replicas...]`.
fn primary_of(asked: &Address, range: &Value) -> Option<(RangeInclusive<u16>, Address)> {
    let [Value::Int(first), Value::Int(last), primary, ..] = range.as_sequence()? else {
        return None;
    };
    let [host, Value::Int(port), ..] = primary.as_sequence()? else { return None };
    let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
    let address = neighbour(asked, &host.unwrap_or_default(), u16::try_from(*port).ok()?);
    Some((u16::try_from(*first).ok()?..=u16::try_from(*last).ok()?, address))
}

/// A node that gives no host means its own.
fn neighbour(asked: &Address, host: &str, port: u16) -> Address {
    Address { host: if host.is_empty() { &asked.host } else { host }.to_owned(), port }
}
