//! Tries the hosts of a URL in turn, until one has the role that `target_session_attrs` asks for.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use tokio_postgres::config::{Host, LoadBalanceHosts};
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::explain;
use crate::sql::Outcome;

pub(super) struct Hosts {
    /// Every setting but the hosts, their addresses and their ports.
    pub common: Config,
    pub targets: Vec<Target>,
    /// Each role is looked for on all hosts before the next one is.
    pub roles: &'static [Role],
    /// How long one host may take over its login, where the URL limits that.
    pub login_timeout: Option<Duration>,
}

#[derive(Clone)]
pub(super) struct Target {
    host: Host,
    address: Option<IpAddr>,
    port: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

impl Role {
    /// The roles that a value of `target_session_attrs` takes, best first.
    pub fn parse(text: &str) -> Option<&'static [Self]> {
        Some(match text {
            "any" => &[Self::Any],
            "read-write" => &[Self::ReadWrite],
            "read-only" => &[Self::ReadOnly],
            "primary" => &[Self::Primary],
            "standby" => &[Self::Standby],
            "prefer-standby" => &[Self::Standby, Self::Any],
            _ => return None,
        })
    }

    async fn check(self, client: &Client) -> Outcome<()> {
        const READ_ONLY: &str = "SHOW transaction_read_only";
        const RECOVERY: &str = "SELECT pg_catalog.pg_is_in_recovery()";
        let (sql, wanted, otherwise) = match self {
            Self::Any => return Ok(()),
            Self::ReadWrite => (READ_ONLY, "off", "the session is read-only"),
            Self::ReadOnly => (READ_ONLY, "on", "the session is not read-only"),
            Self::Primary => (RECOVERY, "f", "the server is a standby"),
            Self::Standby => (RECOVERY, "t", "the server is not a standby"),
        };
        let is_wanted = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok().flatten() == Some(wanted),
            _ => false,
        };
        if client.simple_query(sql).await.map_err(explain)?.iter().any(is_wanted) {
            return Ok(());
        }
        Err(format!("{otherwise}, against `target_session_attrs`"))
    }
}

impl Target {
    pub fn list(config: &Config) -> Outcome<Vec<Self>> {
        let (hosts, addresses, ports) =
            (config.get_hosts(), config.get_hostaddrs(), config.get_ports());
        if hosts.is_empty() {
            return Err("the URL names no host".into());
        }
        if ![0, hosts.len()].contains(&addresses.len()) {
            return Err("the URL needs a `hostaddr` for each host, or none".into());
        }
        if ![0, 1, hosts.len()].contains(&ports.len()) {
            return Err("the URL needs a port for each host, or one for all".into());
        }
        let target = |(index, host): (usize, &Host)| Self {
            host: host.clone(),
            address: addresses.get(index).copied(),
            port: ports.get(index).or(ports.first()).copied().unwrap_or(5432),
        };
        Ok(hosts.iter().enumerate().map(target).collect())
    }

    pub fn spell(&self) -> String {
        match &self.host {
            Host::Tcp(name) => format!("{}:{}", name.to_lowercase(), self.port),
            Host::Unix(folder) => format!("[{}]:{}", folder.display(), self.port),
        }
    }

    /// One name may lead to a primary and its standbys, so each address is a target of its own.
    async fn resolve(&self) -> Outcome<Vec<Self>> {
        let (Host::Tcp(name), None) = (&self.host, self.address) else {
            return Ok(vec![self.clone()]);
        };
        let found = tokio::net::lookup_host((name.as_str(), self.port)).await;
        let found = found.map_err(|error| format!("cannot look up the host: {error}"))?;
        Ok(found.map(|socket| Self { address: Some(socket.ip()), ..self.clone() }).collect())
    }
}

impl Hosts {
    /// If no host will do, the error says what was wrong with each.
    pub async fn connect(&self, tls: MakeRustlsConnect) -> Outcome<Client> {
        let mut causes = Vec::new();
        for &role in self.roles {
            causes.clear();
            for named in self.in_order(self.targets.clone()) {
                let mut note = |cause: String| match self.targets.len() {
                    1 => causes.push(cause),
                    _ => causes.push(format!("{}: {cause}", named.spell())),
                };
                let resolved = named.resolve().await.map_err(&mut note).unwrap_or_default();
                for target in self.in_order(resolved) {
                    let limit = self.login_timeout.unwrap_or(Duration::MAX);
                    match tokio::time::timeout(limit, self.log_in(target, role, &tls)).await {
                        Ok(Ok(client)) => return Ok(client),
                        Ok(Err(cause)) => note(cause),
                        Err(_) => note("no answer within the `connect_timeout`".into()),
                    }
                }
            }
        }
        causes.dedup();
        Err(causes.join("; "))
    }

    fn in_order(&self, mut targets: Vec<Target>) -> Vec<Target> {
        if self.common.get_load_balance_hosts() == LoadBalanceHosts::Random {
            let order = RandomState::new();
            targets.sort_by_cached_key(|target| order.hash_one((target.spell(), target.address)));
        }
        targets
    }

    async fn log_in(&self, target: Target, role: Role, tls: &MakeRustlsConnect) -> Outcome<Client> {
        let mut config = self.common.clone();
        match target.host {
            Host::Tcp(name) => config.host(name),
            Host::Unix(folder) => config.host_path(folder),
        };
        if let Some(address) = target.address {
            config.hostaddr(address);
        }
        let connected = config.port(target.port).connect(tls.clone()).await;
        let (client, connection) = connected.map_err(explain)?;
        tokio::spawn(connection);
        role.check(&client).await?;
        Ok(client)
    }
}
