//! `bidtally serve` from start to exit: HTTP, zlib, fsync and publishing are all in its time.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bidtally_client::http::Call;
use bidtally_client::load::Report;
use bidtally_client::workload::Shape;

use super::{Contender, Role};
use crate::bench::dataset::Dataset;
use crate::bench::meter::{Metered, Usage};
use crate::project;

const SERVER_SECTION: &str = r#"
[server]
ingest_listen = "127.0.0.1:0"
api_listen = "127.0.0.1:0"
threads = 1
"#;
const CONNECTIONS: &str = "128";
const FLUSH_WAIT: Duration = Duration::from_secs(300);

pub struct Serve {
    pub bidtally: PathBuf,
    pub config: String,
}

impl Contender for Serve {
    fn name(&self) -> String {
        "`bidtally serve`".into()
    }

    fn role(&self, shape: Shape) -> Role {
        if shape == Shape::Lean { Role::Target(0.8) } else { Role::Shown }
    }

    fn count(&self, dataset: &Dataset, scratch: &Path) -> Result<Usage> {
        let config = scratch.join("bids.toml");
        fs::write(&config, format!("{}{SERVER_SECTION}", self.config))?;
        let mut serve = Command::new(&self.bidtally);
        let mut server = Metered::start(serve.args(["serve", "-c"]).arg(config), scratch)?;
        let ready = server.line_after("bidtally: ready ")?;
        let origin = |prefix| {
            let url = ready.split_whitespace().find_map(|word| word.strip_prefix(prefix));
            url.with_context(|| format!("the server's ready line has no {prefix}: {ready:?}"))
        };

        self.send_every_body(dataset, origin("ingest=")?)?;
        let flush =
            Call::post(format!("{}/v1/flush", origin("api=")?)).timeout(FLUSH_WAIT).send()?;
        ensure!(flush.is_success(), "the flush answered {}", flush.describe());
        server.terminate()
    }
}

impl Serve {
    /// Uses the release binary's load generator, since xtask itself is barely optimised.
    fn send_every_body(&self, dataset: &Dataset, origin: &str) -> Result<()> {
        let mut load = Command::new(&self.bidtally);
        load.args(["load", origin, "--json", "--connections", CONNECTIONS]);
        load.args(["--requests", &dataset.requests.to_string(), "--bodies"]).arg(&dataset.bodies);
        let report: Report =
            serde_json::from_str(&project::output(load.env_remove("BIDTALLY_TOKEN"))?)?;
        ensure!(report.succeeded == dataset.requests, "some requests failed:\n{report}");
        Ok(())
    }
}
