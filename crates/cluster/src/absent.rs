//! Stands in for Kafka in a build without it. No value of these types can exist.

#![allow(missing_docs, reason = "each item is described where it is real")]

use std::sync::Arc;

use bidtally_engine::{Engine, Role};
use bidtally_plan::{Config, ConfigError};

use crate::{Cluster, StartError};

#[derive(Clone)]
pub enum Settings {}

pub enum Node {}

impl Settings {
    pub fn read(config: &Config) -> Result<Option<Self>, ConfigError> {
        let Some(cluster) = &config.cluster else { return Ok(None) };
        let error =
            cluster.settings.error("brokers", "this build has no Kafka, which a cluster needs");
        Err(error.with_help("build it with `--features kafka`"))
    }

    pub fn describe(&self) -> String {
        match *self {}
    }

    pub fn try_kafka(&self) -> Result<(), StartError> {
        match *self {}
    }

    pub fn try_state(&self) -> Result<(), StartError> {
        match *self {}
    }
}

impl Node {
    pub fn start(settings: Settings, _api_url: &str, _replace: bool) -> Result<Self, StartError> {
        match settings {}
    }

    pub fn role(&self) -> Role {
        match *self {}
    }

    pub fn serve(&self, _engine: Engine) -> Arc<dyn Cluster> {
        match *self {}
    }

    pub fn start_leaving(&self) {}

    pub fn hand_over(&self) {}
}

impl Drop for Node {
    fn drop(&mut self) {}
}
