//! `cargo xtask servers`: real servers for work by hand.

use std::thread;

use anyhow::Result;
use bidtally_testbed::{Service, System};

#[derive(clap::Args)]
pub struct Args {
    /// Any of kafka, mysql, postgres, valkey, minio and kinesis
    #[arg(value_name = "NAME", required = true, value_parser = parse_system)]
    systems: Vec<System>,
}

fn parse_system(name: &str) -> Result<System, String> {
    let system = System::INSTALLABLE.into_iter().find(|system| system.name() == name);
    system.ok_or_else(|| format!("expected {}", System::INSTALLABLE.map(System::name).join(", ")))
}

/// It ends only by a signal, after which each server's watchdog cleans up.
pub fn run(args: &Args) -> Result<()> {
    let mut services = Vec::new();
    for &system in &args.systems {
        let service = Service::start_own(system)?;
        println!("{}={}", system.variable(), service.url());
        if let (Some(port), Some(ca)) = (service.tls_port(), service.ca_file()) {
            eprintln!("# TLS on port {port}, signed by {}", ca.display());
        }
        services.push(service);
    }
    eprintln!("# Ctrl-C stops them and removes their data.");
    loop {
        thread::park();
    }
}
