//! Founds a cluster from a lone node's data folder, at its first start with `[cluster]`.
//!
//! Every step may be done again. The folder becomes an edge's only once the cluster has all of its
//! books, and nodes may join only after that, so just one of the two ever books an event.

use std::sync::Arc;

use bidtally_state::Error;

use super::Settings;
use super::control::{Control, Record};
use super::producer::Producer;
use super::topics::Topics;
use crate::StartError::{Failed, Mismatch};
use crate::protocol::Topic;
use crate::routing::{Address, found_roster};
use crate::{Moving, StartError};

/// Does nothing to a folder that is new, or is an edge's already.
pub fn move_in(settings: &Settings, own: &Address) -> Result<(), StartError> {
    let Some(mut folder) = Moving::open(&settings.config).map_err(from_engine)? else {
        return Ok(());
    };
    let data_dir = settings.config.server.data_dir.display();
    let unfinished = |error| match error {
        Failed(cause) => Failed(format!(
            "cannot move {data_dir} into the cluster: {cause}. This one start needs Kafka and the \
             state store to be up, and it is safe to try again"
        )),
        mismatch => mismatch,
    };
    if let Some(obstacle) = find_obstacle(settings, &folder).map_err(unfinished)? {
        if folder.is_empty() && !folder.is_marked() {
            return folder.join_empty().map_err(from_engine);
        }
        return Err(Mismatch(format!("cannot move {data_dir} into the cluster: {obstacle}")));
    }
    if !folder.is_marked() {
        tracing::info!("moving {data_dir} into the cluster `{}`", settings.cluster.name);
        found(settings, &mut folder, own).map_err(unfinished)?;
        folder.mark().map_err(from_engine)?;
    }
    settings.state.finish_move().map_err(Failed).map_err(unfinished)?;
    folder.finish().map_err(from_engine)?;
    tracing::info!("moved {data_dir} into the cluster; other nodes may now start");
    Ok(())
}

/// Why this folder cannot be the cluster's first, if it cannot. It changes nothing.
fn find_obstacle(settings: &Settings, folder: &Moving) -> Result<Option<String>, StartError> {
    let (state, name) = (&settings.state, &settings.cluster.name);
    let place = state.place();
    let id = state.identity()?.map(|identity| identity.id);
    let is_ours = id.as_deref() == Some(folder.id());
    Ok(Some(if folder.is_marked() {
        if is_ours {
            return Ok(None);
        }
        format!("its books have gone to another place than {place}; correct `state_url` and `name`")
    } else if !is_ours && (id.is_some() || is_in_use(settings)?) {
        format!(
            "it holds a lone node's counts or books, which only a cluster's first node can bring, \
             and `{name}` has been started before; choose another `name`, or give this node a new \
             `data_dir`"
        )
    } else if is_ours && state.is_moved()? {
        format!(
            "it is a copy of the folder that founded `{name}`, and would count everything twice; \
             give this node a new `data_dir`"
        )
    } else if !settings.cluster.is_edge {
        "only an edge can send its stored windows, so give `roles` \"edge\"".into()
    } else {
        return Ok(None);
    }))
}

/// Whether a cluster of this name has left anything in the store or in Kafka.
fn is_in_use(settings: &Settings) -> Result<bool, StartError> {
    let objects = settings.state.objects();
    for partition in Topic::ALL.iter().flat_map(|it| it.partitions(settings.cluster.partitions)) {
        if !objects.list(&partition.to_string())?.is_empty() {
            return Ok(true);
        }
    }
    let missing = Topics::new(settings)?.check(settings.client.timeout())?;
    let control = settings.control_topic();
    if missing.iter().any(|topic| topic.name == control) {
        return Ok(false);
    }
    with_producer(settings, |producer| Ok(producer.bounds(&control, 0)?.end > 0))
}

/// Makes the cluster, with all that it takes over from the folder.
fn found(settings: &Settings, folder: &mut Moving, own: &Address) -> Result<(), StartError> {
    let (state, partitions) = (&settings.state, settings.cluster.partitions);
    let topics = Topics::new(settings)?;
    topics.create(&topics.check(settings.client.timeout())?)?;
    if state.found(partitions, folder.id())?.id != folder.id() {
        return Err(Mismatch(format!(
            "another node has just made the cluster `{}`; choose another `name`, and start this \
             node before any other",
            settings.cluster.name
        )));
    }
    folder.seed(&state.objects(), partitions, &own.node).map_err(from_engine)?;
    // Even a damaged roster is no fault of the config.
    found_roster(&*state.objects(), own).map_err(String::from)?;
    with_producer(settings, |producer| {
        let control = Control::new(settings, producer.clone());
        control.write(&[Record::Cluster(folder.id().into())])?;
        control.write_campaigns(&folder.campaigns())
    })
}

fn with_producer<T>(
    settings: &Settings,
    work: impl FnOnce(&Arc<Producer>) -> Result<T, String>,
) -> Result<T, StartError> {
    let producer = Arc::new(Producer::new(&settings.client)?);
    let outcome = work(&producer);
    producer.close();
    outcome.map_err(Failed)
}

fn from_engine(error: Error) -> StartError {
    if error.is_config() { Mismatch(error.to_string()) } else { Failed(error.to_string()) }
}
