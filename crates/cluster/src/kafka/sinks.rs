//! Proves that every merger reaches the same sinks. Otherwise each window would be split over them.
//!
//! A destination keeps a name of its own, and the saved state says which name each sink has. A
//! merger that finds another is refused at its start, or later gives its partitions up.
//!
//! A destination that is emptied gets a new name. Only one merger may tell the cluster of that, so
//! that two which reach different places cannot both be taken for right. That merger also
//! leaves a new proof in a folder from time to time, which tells the folder from its copies.

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use bidtally_connector::{NamedSink, Part, SinkError};
use bidtally_store::RealDisk;
use serde::{Deserialize, Serialize};

use super::member::Shared;
use super::spawn;
use crate::StartError::{Failed, Mismatch};
use crate::protocol::{Partition, Topic};
use crate::{Cluster, Member, StartError};

/// A sink that is down must not keep the node from serving the others, so it is proved later.
const START_WAIT_MAX: Duration = Duration::from_secs(4);
const PROVE_EVERY: Duration = Duration::from_secs(5);
/// Leaves the owner of the first partition time to tell the cluster of a new name.
const MISMATCHES_MAX: u32 = 3;
/// How long a start waits for that new name, since it may come just after the sink was emptied.
const NEW_NAME_WAIT: Duration = Duration::from_secs(8);
/// A node that restarts may have just given up the first partition, which another has yet to take.
const HANDOVER_WAIT: Duration = Duration::from_secs(15);
const START_RETRY: Duration = Duration::from_millis(500);
const RENEW_EVERY: Duration = Duration::from_secs(60);
const FIRST: Partition = Partition { topic: Topic::Totals, index: 0 };

/// The object `sinks/NAME`. This is a stored form.
#[derive(Serialize, Deserialize)]
struct Noted {
    version: u32,
    identity: String,
    /// The node that noted it.
    node: String,
    proof: Option<String>,
}

/// What a merger does about a sink. Only the owner of the first partition does more than compare.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Duty {
    Compare,
    /// It notes a new name, if the sink has one.
    Note,
    /// It leaves a new proof too.
    Renew,
}

/// Fails if a sink that answers is not the cluster's. It calls `step` while it waits.
pub fn prove_all(shared: &Arc<Shared>, step: impl Fn()) -> Result<(), StartError> {
    let (start, mut owned_since) = (Instant::now(), None);
    loop {
        let outcome = prove_each(shared);
        if is_first_owned_elsewhere(shared) {
            owned_since.get_or_insert_with(Instant::now);
        }
        let may_be_renamed = match owned_since {
            Some(since) => since.elapsed() < NEW_NAME_WAIT,
            None => start.elapsed() < HANDOVER_WAIT && !other_mergers(shared).is_empty(),
        };
        if !(may_be_renamed && matches!(outcome, Err(Mismatch(_)))) {
            return outcome;
        }
        step();
        shared.pause(START_RETRY);
    }
}

fn prove_each(shared: &Arc<Shared>) -> Result<(), StartError> {
    let (done, outcomes) = mpsc::channel();
    for mut sink in open(shared) {
        let (shared, done) = (shared.clone(), done.clone());
        spawn("proof", move || _ = done.send(prove(&shared, &mut sink, Duty::Compare)))?;
    }
    drop(done);
    let deadline = Instant::now() + START_WAIT_MAX;
    while let Ok(outcome) = outcomes.recv_timeout(deadline.duration_since(Instant::now())) {
        if let Err(mismatch @ Mismatch(_)) = outcome {
            return Err(mismatch);
        }
    }
    Ok(())
}

/// Watches each sink until the node leaves, since a folder can lose its mount at any time.
pub fn keep_proving(shared: &Arc<Shared>) {
    for sink in open(shared) {
        let (watcher, subject) = (shared.clone(), format!("sink {}", sink.name));
        if let Err(cause) = spawn("proof", move || watch(&watcher, sink)) {
            shared.problems.set(&subject, Some(cause));
        }
    }
}

fn open(shared: &Shared) -> Vec<NamedSink> {
    let settings = &shared.settings;
    if !settings.cluster.is_merger {
        return Vec::new();
    }
    // The config has been checked, and a partition reports any failure to open its sinks.
    let mut sinks =
        bidtally_connect::open_sinks(&settings.config, Arc::new(RealDisk)).unwrap_or_default();
    // The rows of a stream go to the same place as the rest of their sink.
    sinks.retain(|named| named.wants.stream.is_none());
    let part = Part { index: 0, count: settings.cluster.partitions };
    sinks.iter_mut().for_each(|named| named.sink.join(part));
    sinks
}

fn watch(shared: &Shared, mut sink: NamedSink) {
    let (subject, mut was_proved, mut mismatches) = (format!("sink {}", sink.name), false, 0);
    let mut renewed: Option<(Instant, Vec<String>)> = None;
    while !shared.is_leaving() {
        let nodes = shared.members().into_iter().filter(|it| it.is_up).map(|it| it.node).collect();
        let duty = match &renewed {
            _ if !was_proved || shared.holdings.get(FIRST).is_none() => Duty::Compare,
            Some((time, known)) if time.elapsed() < RENEW_EVERY && *known == nodes => Duty::Note,
            _ => Duty::Renew,
        };
        match prove(shared, &mut sink, duty) {
            Ok(()) => {
                if duty != Duty::Note {
                    renewed = (duty == Duty::Renew).then(|| (Instant::now(), nodes));
                }
                if mismatches >= MISMATCHES_MAX {
                    shared.stray_sinks.fetch_sub(1, Ordering::SeqCst);
                    shared.problems.set(&subject, None);
                }
                (was_proved, mismatches) = (true, 0);
            }
            Err(Mismatch(words)) => {
                mismatches += 1;
                if mismatches == MISMATCHES_MAX {
                    shared.stray_sinks.fetch_add(1, Ordering::SeqCst);
                    let words = format!("this node takes no partitions, as {words}");
                    shared.problems.set(&subject, Some(words));
                }
            }
            // That a sink or the state is down is said by the partitions that it holds up.
            Err(Failed(_)) => {}
        }
        shared.pause(PROVE_EVERY);
    }
}

fn prove(shared: &Shared, sink: &mut NamedSink, duty: Duty) -> Result<(), StartError> {
    let failed = |error: SinkError| Failed(error.to_string());
    let Some(identity) = sink.sink.identity().map_err(failed)? else { return Ok(()) };
    let (state, object) = (&shared.settings.state, format!("sinks/{}", sink.name));
    let mut own = Noted { version: 1, identity, node: shared.node().into(), proof: None };
    let bytes = |noted: &Noted| serde_json::to_vec(noted).expect("it is plain data");
    let (objects, mut stored) = (state.objects(), Vec::new());
    if !objects.download(&object, &mut stored)? {
        // A newcomer must not put the mergers that are already publishing in the wrong.
        let is_for_another = duty == Duty::Compare && is_first_owned_elsewhere(shared);
        if is_for_another || objects.create(&object, &bytes(&own))? {
            return Ok(());
        }
        objects.download(&object, &mut stored)?;
    }
    let noted: Noted = serde_json::from_slice(&stored)
        .map_err(|_| Mismatch(format!("the object `{object}` in {} is damaged", state.place())))?;
    let is_same = noted.identity == own.identity;
    let is_missing = match &noted.proof {
        Some(proof) if is_same => !sink.sink.has_proof(proof).map_err(failed)?,
        _ => false,
    };
    if is_same && (duty == Duty::Renew || (duty == Duty::Note && is_missing)) {
        own.proof = sink.sink.leave_proof(noted.proof.as_deref()).map_err(failed)?;
        if own.proof.is_some() {
            objects.upload(&object, &mut &bytes(&own)[..])?;
        }
        return Ok(());
    }
    // While no other merger can renew it, a proof may only have been lost to a restore.
    if is_same && !(is_missing && is_first_owned_elsewhere(shared)) {
        return Ok(());
    }
    if !is_same && (duty != Duty::Compare || is_free_to_rename(shared, sink, &noted)) {
        tracing::warn!("the sink `{}` has been emptied, moved or replaced", sink.name);
        return objects.upload(&object, &mut &bytes(&own)[..]).map_err(Failed);
    }
    Err(Mismatch(format!(
        "the sink `{}` is not the same place here as on `{}`, so each window would be split \
         between them; give every merger the same bucket, shared folder or server. To move the \
         sink, give it a new name. If it has been emptied, delete the object `{object}` in {}",
        sink.name,
        noted.node,
        state.place()
    )))
}

/// Whether a merger that does not own the first partition may note a new name, as after a stop of
/// the whole cluster.
fn is_free_to_rename(shared: &Shared, sink: &NamedSink, noted: &Noted) -> bool {
    let others = other_mergers(shared);
    // A copy for bidders is often kept only in memory, and whoever writes to it fills it again.
    let is_cache = !sink.wants.totals && !sink.wants.events;
    is_cache && others.is_empty()
        || noted.node == shared.node() && others.iter().all(|it| it.partitions.is_empty())
}

fn other_mergers(shared: &Shared) -> Vec<Member> {
    let mut others = shared.members();
    others.retain(|it| it.is_up && it.node != shared.node() && it.has_role("merger"));
    others
}

fn is_first_owned_elsewhere(shared: &Shared) -> bool {
    let mut others = shared.members().into_iter().filter(|it| it.is_up && it.node != shared.node());
    others.any(|member| member.partitions.contains_key(&FIRST.to_string()))
}
