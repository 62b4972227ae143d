//! The bytes of claims and states. Numbers are little-endian.
//!
//! ```text
//! object   "BTCL" or "BTST", version: u32, xxh3 of the body: u64, body
//! claim    JSON, for people to read
//! state    one zstd frame of parts, each after its length as a u64: the index as JSON, the head,
//!          and then the path and the bytes of each small file
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use bidtally_store::Snapshot;
use bidtally_store::codec::take;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::SnapshotError;

const CLAIM: &[u8; 4] = b"BTCL";
const STATE: &[u8; 4] = b"BTST";
const VERSION: u32 = 1;
const COMPRESSION_LEVEL: i32 = 1;
/// The largest state, before compression.
const STATE_BYTES_MAX: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct FileId {
    /// The claim of the owner that uploaded it.
    pub claim: u64,
    pub serial: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct StoredFile {
    pub id: FileId,
    pub len: u64,
    /// Its xxh3.
    pub sum: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Index {
    /// The claim of the owner that wrote it. It makes the bytes differ from any other owner's.
    pub claim: u64,
    /// Earlier states that may still be stored. A listing cannot tell them from claims.
    pub old_states: BTreeSet<u64>,
    /// By path.
    pub files: BTreeMap<String, StoredFile>,
}

pub(super) struct State {
    pub index: Index,
    pub head: Vec<u8>,
    pub small_files: BTreeMap<String, Vec<u8>>,
}

pub(super) enum Object {
    Claim,
    State(State),
}

/// The nonce tells this claim from another of the same node.
pub(super) fn encode_claim(node: &str, nonce: u64) -> Vec<u8> {
    seal(CLAIM, serde_json::json!({ "node": node, "nonce": nonce }).to_string().as_bytes())
}

pub(super) fn encode_state(index: &Index, snapshot: &Snapshot) -> Result<Vec<u8>, SnapshotError> {
    let index = serde_json::to_vec(index).expect("its keys are strings");
    let small_files =
        snapshot.small_files.iter().flat_map(|(path, bytes)| [path.as_bytes(), bytes]);
    let mut parts = Vec::new();
    for part in [&index[..], &snapshot.head].into_iter().chain(small_files) {
        parts.extend((part.len() as u64).to_le_bytes());
        parts.extend_from_slice(part);
    }
    if parts.len() > STATE_BYTES_MAX {
        return Err(SnapshotError::Failed("the partition's catalog is over 1 GiB".into()));
    }
    let body = zstd::bulk::compress(&parts, COMPRESSION_LEVEL);
    let body = body.map_err(|error| SnapshotError::Failed(format!("cannot compress: {error}")))?;
    Ok(seal(STATE, &body))
}

fn seal(kind: &[u8; 4], body: &[u8]) -> Vec<u8> {
    [kind, &VERSION.to_le_bytes()[..], &xxh3_64(body).to_le_bytes(), body].concat()
}

/// An error says what is wrong with the object, to follow its name.
pub(super) fn decode(bytes: &[u8]) -> Result<Object, String> {
    let damaged = || "is damaged".to_owned();
    let (kind, rest) = bytes.split_first_chunk::<4>().ok_or_else(damaged)?;
    let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    let (sum, body) = rest.split_first_chunk().ok_or_else(damaged)?;
    match (kind, u32::from_le_bytes(*version)) {
        (CLAIM | STATE, version) if version > VERSION => {
            Err(format!("has format version {version}: a later release wrote it"))
        }
        _ if u64::from_le_bytes(*sum) != xxh3_64(body) => Err(damaged()),
        (CLAIM, VERSION) => Ok(Object::Claim),
        (STATE, VERSION) => {
            let state = decode_state(body).ok_or_else(damaged)?;
            let mut paths = state.index.files.keys().chain(state.small_files.keys());
            match paths.find(|path| !is_inside(path)) {
                Some(path) => Err(format!("names {path:?}, which is outside its folder")),
                None => Ok(Object::State(state)),
            }
        }
        _ => Err(damaged()),
    }
}

fn decode_state(body: &[u8]) -> Option<State> {
    let mut parts = Vec::new();
    let frame = zstd::stream::read::Decoder::with_buffer(body).ok()?;
    frame.take(STATE_BYTES_MAX as u64).read_to_end(&mut parts).ok()?;
    let rest = &mut &parts[..];
    let index = serde_json::from_slice(take_part(rest)?).ok()?;
    let head = take_part(rest)?.to_vec();
    let mut small_files = BTreeMap::new();
    while !rest.is_empty() {
        let path = str::from_utf8(take_part(rest)?).ok()?;
        small_files.insert(path.to_owned(), take_part(rest)?.to_vec());
    }
    Some(State { index, head, small_files })
}

fn take_part<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = usize::try_from(u64::from_le_bytes(take(rest)?)).ok()?;
    rest.split_off(..len)
}

/// Whether a path stays below the folder that it is joined to.
pub(super) fn is_inside(path: &str) -> bool {
    path.split('/').all(|step| !matches!(step, "" | "." | "..") && !step.contains(['\\', '\0']))
}
