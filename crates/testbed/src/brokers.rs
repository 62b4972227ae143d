//! Kafka brokers that replicate each other, and that clients reach only through proxies.

use std::path::Path;
use std::{fs, thread};

use anyhow::{Context, Result};

use crate::kafka::{CLUSTER_ID, java};
use crate::process::{Launch, Ready};
use crate::site::Site;
use crate::{Proxy, Service, System, output};

const PROPERTIES: &str = include_str!("brokers.properties");

/// A Kafka cluster. Each broker is also a controller, and by default holds a copy of every topic.
pub struct Brokers {
    services: Vec<Service>,
    proxies: Vec<Proxy>,
}

impl Brokers {
    /// Returns once all are ready. Their ids count from 0.
    pub fn start(count: usize) -> Result<Self> {
        let installed = &System::Kafka.install()?;
        let sites = (0..count).map(|_| Site::new("kafka")).collect::<Result<Vec<_>>>()?;
        let proxies = sites.iter().map(|site| Proxy::start(site.port.number));
        let proxies = proxies.collect::<Result<Vec<_>>>()?;
        for (id, (site, proxy)) in sites.iter().zip(&proxies).enumerate() {
            fs::write(site.path("server.properties"), properties(&sites, id, proxy))?;
        }
        // Together, since none is ready until most are up.
        let services = thread::scope(|scope| {
            let start = |site| scope.spawn(move || start_broker(installed, site));
            let threads: Vec<_> = sites.into_iter().map(start).collect();
            let join = |thread: thread::ScopedJoinHandle<_>| thread.join().ok();
            threads.into_iter().map(|it| join(it).context("it panicked")?).collect::<Result<_>>()
        })?;
        Ok(Self { services, proxies })
    }

    /// `HOST:PORT` of each, with commas between.
    pub fn addresses(&self) -> String {
        let address = |proxy: &Proxy| format!("127.0.0.1:{}", proxy.port());
        self.proxies.iter().map(address).collect::<Vec<_>>().join(",")
    }

    /// One of them, to kill and resume.
    pub fn broker(&mut self, id: usize) -> &mut Service {
        &mut self.services[id]
    }

    /// Silences all traffic between clients and brokers. The brokers still hear each other.
    pub fn cut_off(&self) {
        self.proxies.iter().for_each(|proxy| proxy.set_cut(true));
    }

    /// Undoes [`cut_off`](Self::cut_off).
    pub fn restore(&self) {
        self.proxies.iter().for_each(|proxy| proxy.set_cut(false));
    }

    /// All that clients have sent them, the protocol's own bytes included.
    pub fn received_bytes(&self) -> u64 {
        self.proxies.iter().map(Proxy::inbound_bytes).sum()
    }
}

fn properties(sites: &[Site], id: usize, proxy: &Proxy) -> String {
    let voter = |(id, site): (usize, &Site)| format!("{id}@127.0.0.1:{}", site.inner_port.number);
    let voters: Vec<_> = sites.iter().enumerate().map(voter).collect();
    PROPERTIES
        .replace("{id}", &id.to_string())
        .replace("{voters}", &voters.join(","))
        .replace("{port}", &sites[id].port.number.to_string())
        .replace("{peer_port}", &sites[id].tls_port.number.to_string())
        .replace("{controller_port}", &sites[id].inner_port.number.to_string())
        .replace("{proxy_port}", &proxy.port().to_string())
        .replace("{replicas}", &sites.len().to_string())
        .replace("{majority}", &(sites.len() / 2 + 1).to_string())
}

fn start_broker(installed: &Path, site: Site) -> Result<Service> {
    let mut format = java(installed, "error", "kafka.tools.StorageTool");
    format.args(["format", "--cluster-id", CLUSTER_ID, "--config", "server.properties"]);
    output(format.current_dir(site.folder()))?;
    let mut command = java(installed, "info", "kafka.Kafka");
    command.arg("server.properties");
    let url = format!("kafka://127.0.0.1:{}", site.port.number);
    let launch = Launch::new(command, url, Ready::Logs("Kafka Server started"));
    Service::launch(System::Kafka, launch, site)
}
