//! Installs real servers, and runs them on loopback for tests.
//!
//! Each [`Service`] is a server of its own, with its own ports and data, so tests may run in
//! parallel. It ends when it is dropped, or when the process that started it dies.
//!
//! ```no_run
//! use bidtally_testbed::{Service, System, output};
//!
//! let mut postgres = Service::start(System::Postgres)?;
//! output(postgres.client()?.args(["-c", "CREATE TABLE t AS SELECT 7"]))?;
//! postgres.restart()?;
//! assert_eq!(output(postgres.client()?.args(["-c", "TABLE t"]))?, "7\n");
//! # anyhow::Ok(())
//! ```

mod aws;
mod brokers;
mod clients;
mod haproxy;
mod install;
mod kafka;
pub mod mock;
mod mysql;
mod postgres;
mod process;
mod promtool;
mod proxy;
mod service;
mod site;
mod valkey;

use std::io::Write;

pub use brokers::Brokers;
pub use haproxy::Haproxy;
pub use install::{
    NO_INSTALLS, NOT_INSTALLED, chdb, is_on_path, jsonschema, node, program, python, redis_6, ruff,
    schemathesis,
};
pub use process::output;
pub use promtool::promtool;
pub use proxy::Proxy;
pub use service::Service;
pub use site::Port;

/// The user of every server that is started here, and the access key of MinIO and moto.
pub const USER: &str = "bidtally";
/// That user's password or secret key.
pub const PASSWORD: &str = "testbed-password";

/// A kind of server. Each says what its [URL](Service::url) looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    /// `kafka://HOST:PORT`, with no password. Its [TLS port](Service::tls_port) takes SASL with
    /// PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512. Topics are not made on first use.
    Kafka,
    /// `mysql://USER:PASSWORD@HOST:PORT/DATABASE`, with every privilege. TLS is optional.
    Mysql,
    /// `postgres://USER:PASSWORD@HOST:PORT/DATABASE`, as a superuser. TLS is optional.
    Postgres,
    /// `redis://:PASSWORD@HOST:PORT`. It also has a [TLS port](Service::tls_port).
    Valkey,
    /// `http://ACCESS_KEY:SECRET_KEY@HOST:PORT`, with no bucket yet.
    Minio,
    /// `http://HOST:PORT` of moto, which checks no credentials. It holds its data in memory, so
    /// stopping it only closes its port.
    Kinesis,
    /// `aerospike://HOST:PORT/NAMESPACE`. It has no package, so it is never started here.
    Aerospike,
}

impl System {
    /// All that can be installed and started.
    pub const INSTALLABLE: [Self; 6] =
        [Self::Kafka, Self::Mysql, Self::Postgres, Self::Valkey, Self::Minio, Self::Kinesis];

    /// In lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
            Self::Mysql => "mysql",
            Self::Postgres => "postgres",
            Self::Valkey => "valkey",
            Self::Minio => "minio",
            Self::Kinesis => "kinesis",
            Self::Aerospike => "aerospike",
        }
    }

    /// The environment variable that names a server to use instead of starting one.
    pub fn variable(self) -> String {
        format!("BIDTALLY_TEST_{}", self.name().to_uppercase())
    }

    /// Installs the server and its client programs, unless they are there, and returns where.
    pub fn install(self) -> anyhow::Result<std::path::PathBuf> {
        let folder = match self {
            Self::Kafka => kafka::install(),
            Self::Mysql => mysql::install(),
            Self::Postgres => install::conda("postgres-18", &[postgres::PACKAGE]),
            Self::Valkey => install::conda("valkey-9", &["valkey-server=9"]),
            Self::Minio => install::conda("minio-2025", &["minio-server=2025"]),
            Self::Kinesis => install::python_packages(),
            Self::Aerospike => Err(anyhow::anyhow!("it has no package")),
        };
        folder.map_err(|error| error.context(format!("cannot install {}", self.name())))
    }
}

/// Writes a line to standard error directly, since the harness hides what a passing test prints.
pub fn note(text: &str) {
    std::io::stderr().write_all(format!("{text}\n").as_bytes()).ok();
}
