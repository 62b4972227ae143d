//! A running server: the engine, the listeners in front of it, and its place in a cluster.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, bail};
use bidtally_cluster::{Node, StartError};
use bidtally_engine::{Engine, Role, Setup};
use bidtally_plan::{Config, Reach};
use bidtally_server::{Held, Server, ServerError};
use bidtally_store::{Disk, RealDisk};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Usage, engine_error};

pub struct Service {
    pub server: Server,
    pub engine: Engine,
    /// `None` on a lone node.
    node: Option<Node>,
    /// The one in force, as it was written.
    config: Config,
    replace: bool,
}

/// A config whose connectors have checked their settings. Nothing has been touched yet.
struct Checked {
    setup: Setup,
    cluster: Option<bidtally_cluster::Settings>,
}

impl Checked {
    fn new(config: &Config, replace: bool) -> anyhow::Result<Checked> {
        let disk: Arc<dyn Disk> = Arc::new(RealDisk);
        let sinks = bidtally_connect::open_sinks(config, disk.clone())?;
        let sources = bidtally_connect::open_sources(config)?;
        let cluster = bidtally_cluster::Settings::read(config)?;
        let setup =
            Setup { config: config.clone(), disk, sinks, sources, replace, role: Role::Lone };
        Ok(Checked { setup, cluster })
    }

    fn start(
        self,
        server: &Server,
        former: Option<&Engine>,
    ) -> anyhow::Result<(Engine, Option<Node>)> {
        let Checked { mut setup, cluster } = self;
        let node = cluster.map(|settings| Node::start(settings, server.api_url(), setup.replace));
        let node = node.transpose().map_err(|error| match error {
            StartError::Mismatch(words) => anyhow::Error::new(Usage(words)),
            StartError::Failed(_) => error.into(),
        })?;
        setup.role = node.as_ref().map_or(Role::Lone, Node::role);
        if node.is_some() {
            // Each partition opens its own.
            setup.sinks.clear();
        }
        let engine = match former {
            None => Engine::start(setup),
            Some(former) => former.succeed(setup),
        };
        Ok((engine.map_err(engine_error)?, node))
    }
}

impl Service {
    /// Listens first, so that probes get an answer during recovery.
    pub fn start(config: Config, replace: bool) -> anyhow::Result<Service> {
        let checked = Checked::new(&config, replace)?;
        exit_on_fatal_error()?;
        let server =
            Server::bind(&within_open_files_limit(&config)).map_err(|error| match error {
                ServerError::Tls { .. } => anyhow::Error::new(Usage(error.to_string())),
                ServerError::Listen { .. } => error.into(),
            })?;
        tracing::info!("listening: ingest={} api={}", server.ingest_url(), server.api_url());
        let (engine, node) = checked.start(&server, None)?;
        server.ready(engine.clone(), node.as_ref().map(|node| node.serve(engine.clone())));
        Ok(Service { server, engine, node, config, replace })
    }

    /// Takes up a new config, or logs why it keeps the old one. It fails only if it can serve
    /// neither, and the process must then exit.
    pub fn reload(&mut self, config: anyhow::Result<Config>) -> anyhow::Result<()> {
        let before = contents(&self.config);
        let refusal = match config.and_then(|config| self.prepare(config)) {
            Ok(Some((checked, held))) => {
                let refusal = self.replace_engine(checked);
                drop(held);
                // With no cause of its own, so that a supervisor starts the server again.
                refusal.map_err(|error| anyhow::anyhow!("the reload failed: {error:#}"))?
            }
            Ok(None) => None,
            Err(refusal) => Some(refusal),
        };
        let refusal = refusal.map(|refusal| format!("{refusal:#}"));
        let refusal = refusal.as_deref().map(|it| it.strip_prefix("error: ").unwrap_or(it));
        match &refusal {
            None => {
                let changes = differences(&before, &contents(&self.config));
                tracing::info!("the config is reloaded{changes}");
            }
            Some(cause) => {
                tracing::error!("the config is not reloaded, and the old one stays: {cause}")
            }
        }
        // A script that waits for the status to show the reload then finds it in the log.
        super::log::flush();
        self.engine.note_reload(refusal.map(without_quotes));
        Ok(())
    }

    /// Asks all that could refuse the config. `None` means that it needed no other engine.
    fn prepare(&mut self, config: Config) -> anyhow::Result<Option<(Checked, Held)>> {
        let checked = Checked::new(&config, self.replace)?;
        match self.config.reach_of(&config) {
            Reach::Process(key) => bail!("a change to `{key}` takes a restart"),
            Reach::Access => {
                self.server.change_access(&config);
                self.config = config;
                Ok(None)
            }
            Reach::Engine => {
                self.engine.store_all()?;
                self.engine.check_successor(&checked.setup)?;
                let held = self.server.begin_change().map_err(anyhow::Error::msg)?;
                Ok(Some((checked, held)))
            }
        }
    }

    /// Gives the cause, if it had to go back to the old config.
    fn replace_engine(&mut self, checked: Checked) -> anyhow::Result<Option<anyhow::Error>> {
        self.node.iter().for_each(Node::hand_over);
        self.engine.wind_down();
        let _held = self.server.hold_ledger();
        let start = Instant::now();
        self.engine.step_aside()?;
        self.node = None;

        let (config, mut refusal) = (checked.setup.config.clone(), None);
        (self.engine, self.node) = match checked.start(&self.server, Some(&self.engine)) {
            Ok(started) => {
                self.config = config;
                started
            }
            Err(error) => {
                let old = Checked::new(&self.config, self.replace)?;
                let started = old.start(&self.server, Some(&self.engine));
                let context = format!("{error:#}; nor does the old config start again");
                refusal = Some(error);
                started.context(context)?
            }
        };
        let cluster = self.node.as_ref().map(|node| node.serve(self.engine.clone()));
        self.server.end_change(&self.config, self.engine.clone(), cluster);
        tracing::info!("requests waited {} ms for the reload", start.elapsed().as_millis());
        Ok(refusal)
    }

    /// Finishes the requests under way, and publishes closed windows. In a cluster it hands its
    /// partitions over, and tries briefly to send what it has counted.
    pub fn stop(self) -> anyhow::Result<()> {
        let Service { server, engine, node, .. } = self;
        // All at once, so that a stop takes as long as the slowest and not as long as them all.
        node.iter().for_each(Node::start_leaving);
        server.drain();
        let stopped = engine.stop();
        // It waits for the handover, and until then peers may still call.
        drop(node);
        drop(server);
        Ok(stopped?)
    }
}

/// The cause and its place. The rest quotes the config, which a token for reading must not see.
fn without_quotes(error: &str) -> String {
    let mut lines = error.lines();
    let cause = lines.next().unwrap_or_default();
    match lines.next().and_then(|line| line.trim_start().strip_prefix("--> ")) {
        Some(place) => format!("{place}: {cause}"),
        None => cause.to_owned(),
    }
}

/// The parts of a config, in words.
fn contents(Config { plan, sinks, sources, tokens, .. }: &Config) -> Vec<String> {
    let streams = plan.input_streams().iter().map(|it| format!("the stream {}", it.name));
    streams
        .chain(plan.rollups.iter().map(|it| format!("the rollup {}", it.name)))
        .chain(sinks.iter().map(|it| format!("the sink {}", it.name)))
        .chain(sources.iter().map(|it| format!("the source {}", it.name)))
        .chain(plan.ledger.iter().map(|_| "the ledger".into()))
        .chain(tokens.first().map(|_| "the need for a token".into()))
        .collect()
}

fn differences(before: &[String], after: &[String]) -> String {
    let only_in = |these: &[String], others: &[String], verb: &str| {
        let parts = these.iter().filter(|part| !others.contains(part));
        let parts = parts.map(String::as_str).collect::<Vec<_>>().join(", ");
        if parts.is_empty() { parts } else { format!("; it {verb} {parts}") }
    };
    only_in(after, before, "adds") + &only_in(before, after, "removes")
}

/// Raises the limit as far as it goes, and keeps connections from taking the engine's descriptors.
fn within_open_files_limit(config: &Config) -> Config {
    let threads = config.server.threads.unwrap_or_else(bidtally_store::machine::default_threads);
    let kept_back = (16 * threads as u64).max(1024);
    let mut config = config.clone();
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails, the old limit is read back below.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let Some(limit) = getrlimit(Resource::Nofile).current else { return config };
    let is_edge = config.cluster.as_ref().is_some_and(|cluster| cluster.is_edge);
    let busy_listeners = if config.plan.ledger.is_some() || is_edge { 2 } else { 1 };
    let room = limit.saturating_sub(kept_back).max(limit / 4) as usize / busy_listeners;
    if room < config.server.max_connections {
        tracing::warn!("the limit of {limit} open files leaves room for {room} connections");
        config.server.max_connections = room;
    }
    config
}

/// Ends the process as soon as any thread of the engine meets an error that it cannot survive.
fn exit_on_fatal_error() -> anyhow::Result<()> {
    let watch = || {
        let cause = bidtally_engine::await_fatal_error();
        // The log knows a last line by this field, and writes it out before it returns.
        tracing::error!(exit_code = 1, "{cause}");
        std::process::exit(1)
    };
    let watcher = std::thread::Builder::new().name("fatal".into()).spawn::<_, ()>(watch);
    watcher.map(drop).context("cannot start a thread")
}
