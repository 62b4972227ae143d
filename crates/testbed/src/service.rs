//! A running server: one that was started here, or one that the environment names.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::process::{Launch, Process};
use crate::site::Site;
use crate::{System, aws, install, kafka, mysql, note, output, postgres, valkey};

/// A server that is ready for requests.
pub struct Service {
    pub(crate) system: System,
    text: String,
    url: Url,
    /// `None` if the environment names it.
    own: Option<Own>,
}

/// In the order in which they must be dropped.
struct Own {
    process: Option<Process>,
    launch: Launch,
    site: Site,
    is_up: bool,
}

impl Service {
    /// Uses the server that `BIDTALLY_TEST_<NAME>` names, or else installs and starts a new one.
    pub fn start(system: System) -> Result<Self> {
        if let Some(service) = Self::from_environment(system)? {
            return Ok(service);
        }
        let (name, variable) = (system.name(), system.variable());
        Self::start_own(system).with_context(|| {
            format!("no {name} server: fix the cause below, or set {variable} to the URL of one")
        })
    }

    /// The server that `BIDTALLY_TEST_AEROSPIKE` names. It fails if that is not set.
    pub fn aerospike() -> Result<Self> {
        let service = Self::from_environment(System::Aerospike)?;
        service.with_context(|| format!("{} must be set", System::Aerospike.variable()))
    }

    fn from_environment(system: System) -> Result<Option<Self>> {
        let text = env::var(system.variable()).ok().filter(|text| !text.is_empty());
        let Some(mut text) = text else { return Ok(None) };
        if !text.contains("://") {
            text = format!("{}://{text}", system.name());
        }
        let url = text.parse().with_context(|| format!("{} is no URL", system.variable()))?;
        Ok(Some(Self { system, text, url, own: None }))
    }

    /// Starts a new server, whatever the environment says.
    pub fn start_own(system: System) -> Result<Self> {
        let installed = system.install()?;
        let site = Site::new(system.name())?;
        let launch = match system {
            System::Kafka => kafka::prepare(&installed, &site)?,
            System::Mysql => mysql::prepare(&installed, &site)?,
            System::Postgres => postgres::prepare(&installed, &site, &postgres::Seed::Empty)?,
            System::Valkey => valkey::prepare(&installed, &site),
            System::Minio => aws::prepare_minio(&installed, &site),
            System::Kinesis => aws::prepare_moto(&installed, &site),
            System::Aerospike => bail!("aerospike cannot be started here"),
        };
        Self::launch(system, launch, site)
    }

    /// Starts a Valkey node that is in no cluster yet. Also gives the port for `CLUSTER MEET`.
    pub fn start_valkey_node() -> Result<(Self, u16)> {
        let (system, site) = (System::Valkey, Site::new("valkey")?);
        let (mut launch, bus) =
            (valkey::prepare(&system.install()?, &site), site.inner_port.number);
        launch.command.args(["--cluster-enabled", "yes", "--cluster-port", &bus.to_string()]);
        launch.command.args(["--masterauth", crate::PASSWORD, "--repl-diskless-sync-delay", "0"]);
        Ok((Self::launch(system, launch, site)?, bus))
    }

    /// Starts a physical copy of this PostgreSQL server as it is now. A standby gets nothing more
    /// from it, and any other copy takes writes on the same timeline, as a disk snapshot would.
    pub fn copy_postgres(&self, is_standby: bool) -> Result<Self> {
        let (system, site) = (System::Postgres, Site::new("postgres")?);
        let seed = postgres::Seed::Copy { url: self.url(), is_standby };
        Self::launch(system, postgres::prepare(&system.install()?, &site, &seed)?, site)
    }

    /// Starts Redis 6.2, which words the errors of scripts as Redis 5 does, and unlike Valkey.
    pub fn start_redis_6() -> Result<Self> {
        let installed = install::redis_6()?;
        let site = Site::new("redis")?;
        let launch = valkey::prepare_program(&installed.join("bin/redis-server"), &site);
        Self::launch(System::Valkey, launch, site)
    }

    /// Starts a Kafka broker that has ACLs, and also takes OAUTHBEARER on its TLS port.
    ///
    /// A client on its plain port may do anything, and so may one with a token. [`USER`](crate::USER)
    /// has no rights at first. Tokens are unsigned JWTs or those of Amazon MSK, and its
    /// [log](Self::log) shows each of the latter, and each SASL extension.
    pub fn start_guarded_kafka() -> Result<Self> {
        let site = Site::new("kafka")?;
        let launch = kafka::prepare_guarded(&System::Kafka.install()?, &site)?;
        Self::launch(System::Kafka, launch, site)
    }

    pub(crate) fn launch(system: System, launch: Launch, site: Site) -> Result<Self> {
        let (text, url) = (launch.url.clone(), launch.url.parse()?);
        let own = Some(Own { process: None, launch, site, is_up: false });
        let mut service = Self { system, text, url, own };
        service.resume()?;
        Ok(service)
    }

    /// Whether it was started here. No other can be stopped or killed, or has known TLS settings.
    pub fn is_own(&self) -> bool {
        self.own.is_some()
    }

    /// With its credentials, in the form that [`System`] gives.
    pub fn url(&self) -> &str {
        &self.text
    }

    /// The URL with another path, such as a database or a topic.
    pub fn url_of(&self, path: &str) -> String {
        let mut url = self.url.clone();
        url.set_path(&format!("/{path}"));
        url.into()
    }

    /// The URL with another password.
    pub fn url_with_password(&self, password: &str) -> String {
        let mut url = self.url.clone();
        url.set_password(Some(password)).ok();
        url.into()
    }

    /// The URL's host.
    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    /// The URL's port, or the usual one. It stays the same across restarts.
    pub fn port(&self) -> u16 {
        self.url.port_or_known_default().unwrap_or(match self.system {
            System::Kafka => 9092,
            System::Mysql => 3306,
            System::Postgres => 5432,
            System::Valkey => 6379,
            System::Minio | System::Kinesis => 80,
            System::Aerospike => 3000,
        })
    }

    /// `HOST:PORT`.
    pub fn address(&self) -> String {
        format!("{}:{}", self.host(), self.port())
    }

    /// The URL with no credentials and no path.
    pub fn endpoint(&self) -> String {
        format!("{}://{}", self.url.scheme(), self.address())
    }

    /// The URL's user, which may be empty.
    pub fn user(&self) -> String {
        percent_decode_str(self.url.username()).decode_utf8_lossy().into()
    }

    /// The URL's password, which may be empty.
    pub fn password(&self) -> String {
        percent_decode_str(self.url.password().unwrap_or_default()).decode_utf8_lossy().into()
    }

    /// The URL's database or namespace, which may be empty.
    pub fn database(&self) -> &str {
        self.url.path().trim_start_matches('/')
    }

    /// Where Kafka, MySQL, PostgreSQL or Valkey speaks TLS, if it was started here.
    pub fn tls_port(&self) -> Option<u16> {
        let site = &self.own.as_ref()?.site;
        match self.system {
            System::Kafka | System::Valkey => Some(site.tls_port.number),
            System::Mysql | System::Postgres => Some(site.port.number),
            System::Minio | System::Kinesis | System::Aerospike => None,
        }
    }

    /// The PEM file of the authority behind its certificate, for `localhost` and `127.0.0.1`.
    pub fn ca_file(&self) -> Option<PathBuf> {
        Some(self.own.as_ref()?.site.path("ca.pem"))
    }

    /// What it has printed since it last started.
    pub fn log(&self) -> String {
        self.own.iter().flat_map(|own| &own.process).map(Process::log).collect()
    }

    /// Shuts it down cleanly. Its data and ports are kept for [`resume`](Self::resume).
    pub fn stop(&mut self) -> Result<()> {
        self.end(false)
    }

    /// The same, but as a crash would.
    pub fn kill(&mut self) -> Result<()> {
        self.end(true)
    }

    fn end(&mut self, is_crash: bool) -> Result<()> {
        let own = self.own.as_mut().context("only a server that was started here can be ended")?;
        if !std::mem::take(&mut own.is_up) {
            return Ok(());
        }
        if let (System::Kinesis, Some(moto)) = (self.system, &mut own.process) {
            return aws::toggle_moto(moto);
        }
        let signal = if is_crash { own.launch.kill } else { own.launch.stop };
        own.process.take().map_or(Ok(()), |process| process.end(signal))
    }

    /// Starts it again if it is down, and waits until it is ready.
    pub fn resume(&mut self) -> Result<()> {
        let Some(own) = self.own.as_mut().filter(|own| !own.is_up) else { return Ok(()) };
        let started = match &mut own.process {
            Some(moto) => aws::toggle_moto(moto),
            None => Process::start(&mut own.launch, own.site.folder())
                .map(|process| own.process = Some(process)),
        };
        own.is_up = started.is_ok();
        started.with_context(|| format!("cannot start {}", self.system.name()))
    }

    /// Stops it, calls `while_down`, and starts it again.
    ///
    /// For a server that the environment names, the commands in `BIDTALLY_TEST_<NAME>_STOP` and
    /// `_START` do that. Without them it runs `_RESTART`, or says that the restart is skipped, and
    /// `while_down` is not called.
    pub fn outage(&mut self, while_down: &mut dyn FnMut()) -> Result<()> {
        if self.is_own() {
            self.stop()?;
            while_down();
            return self.resume();
        }
        let script = |verb| env::var_os(format!("{}_{verb}", self.system.variable()));
        if let (Some(stop), Some(start)) = (script("STOP"), script("START")) {
            output(Command::new("sh").arg("-c").arg(stop))?;
            while_down();
            return output(Command::new("sh").arg("-c").arg(start)).map(drop);
        }
        let variable = format!("{}_RESTART", self.system.variable());
        let Some(command) = env::var_os(&variable) else {
            note(&format!("skipped a restart of {}: {variable} is not set", self.system.name()));
            return Ok(());
        };
        output(Command::new("sh").arg("-c").arg(command)).context(variable).map(drop)
    }

    /// An [`outage`](Self::outage) with nothing to do meanwhile.
    pub fn restart(&mut self) -> Result<()> {
        self.outage(&mut || {})
    }
}
