//! Installs the servers and tools that tests run, before any test waits for them.

use anyhow::Result;
use bidtally_testbed::{self as testbed, Haproxy, System};

use super::needs::is_set;
use super::packages::Packages;
use super::summary::{Summary, Verdict};

/// Returns whether all were installed. A server that the environment names is not installed.
pub fn install(packages: &mut Packages, summary: &mut Summary) -> bool {
    let mut has_all = true;
    let mut note = |name: &str, outcome: Result<()>| match outcome {
        Ok(()) => eprintln!("{name} is ready"),
        Err(error) => {
            summary.add_setup_problem(&error);
            has_all = false;
        }
    };
    for system in System::INSTALLABLE.into_iter().filter(|system| !is_set(&system.variable())) {
        note(system.name(), system.install().map(drop));
    }
    note("redis", testbed::redis_6().map(drop));
    note("python", testbed::python().map(drop));
    note("chdb", testbed::chdb().map(drop));
    note("jsonschema", testbed::jsonschema().map(drop));
    note("schemathesis", testbed::schemathesis().map(drop));
    note("haproxy", unpack_from_debian(packages, || Haproxy::install().map(drop)));
    note("promtool", unpack_from_debian(packages, || testbed::promtool().map(drop)));
    has_all
}

/// A download fails if the lists of packages are old or absent, so it gets a second try.
fn unpack_from_debian(packages: &mut Packages, unpack: fn() -> Result<()>) -> Result<()> {
    unpack().or_else(|error| if packages.update_lists() { unpack() } else { Err(error) })
}

/// Lists the steps that tests leave out on a server that the environment names.
pub fn list_steps_left_out(summary: &mut Summary) {
    for system in System::INSTALLABLE.into_iter().chain([System::Aerospike]) {
        let (name, variable) = (system.name(), system.variable());
        if !is_set(&variable) {
            continue;
        }
        let has = |suffix: &str| is_set(&format!("{variable}_{suffix}"));
        if !(has("STOP") && has("START")) {
            let (steps, why) = match has("RESTART") {
                true => ("checks during an outage", "_STOP and _START are not both set"),
                false => ("restarts and outages", "_RESTART is not set"),
            };
            let verdict = Verdict::NotSupplied(format!("{variable}{why}"));
            summary.add(format!("{steps} of {name}, within its tests"), verdict);
        }
        if matches!(system, System::Kafka | System::Mysql | System::Postgres) {
            let verdict = Verdict::LeftOut(format!("{variable} names a server of your own"));
            summary.add(format!("checks of TLS with {name}, within its tests"), verdict);
        }
    }
}
