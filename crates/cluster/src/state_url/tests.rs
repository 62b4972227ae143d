//! The shared folder, `cluster.json`, the probe and the config's keys.

use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, thread};

use bidtally_connector::Objects;
use bidtally_plan::{Config, ConfigError};

use super::State;
use crate::Setback;

fn read(folder: &Path, keys: &str) -> Result<State, ConfigError> {
    let text = format!(
        "streams.a.fields.b = 'string'\nrollups.c = {{ stream = 'a', keys = [] }}\n\
         [cluster]\nname = 'prod'\n{keys}"
    );
    let cluster = Config::parse(&text, &folder.join("config.toml"), &|_| None)?.cluster.unwrap();
    let mut settings = cluster.settings.clone();
    let state = State::read(&mut settings, &cluster.name)?;
    settings.finish().map(|()| state)
}

fn in_folder() -> (tempfile::TempDir, State) {
    let folder = tempfile::tempdir().unwrap();
    let state = read(folder.path(), "state_url = 'shared'").unwrap();
    (folder, state)
}

fn refusal<T>(outcome: Result<T, Setback>) -> String {
    match outcome {
        Err(Setback::Lasting(words)) => words,
        _ => panic!("it was not refused for good"),
    }
}

#[test]
fn the_config_names_a_bucket_or_a_folder() {
    let read = |keys| read(Path::new("/etc"), keys);
    assert_eq!(read("state_url = 'a/../b'").unwrap().place(), "/etc/b/prod");
    assert_eq!(read("state_url = 'gs://books'").unwrap().place(), "gs://books/prod");
    let minio = read("state_url = 's3://books/a/'\nstate.endpoint = 'http://127.0.0.1:9'");
    assert_eq!(minio.unwrap().place(), "s3://books/a/prod at http://127.0.0.1:9");
    for (keys, words) in [
        ("", "needs the key `state_url`"),
        ("state_url = 'ftp://a'", "`state_url` takes no URL of this kind"),
        ("state_url = 's3:/a'", "two slashes"),
        ("state_url = 'a'\nstate.region = 'b'", "`state` applies only to buckets"),
        ("state_url = 's3://a'\nstate.regoin = 'b'", "unknown option `regoin`"),
        ("state_url = 's3://a'\nstate.conditional_put = 'disabled'", "needs conditional puts"),
    ] {
        let error = read(keys).err().unwrap();
        assert!(error.message().contains(words), "{error}");
    }
}

#[test]
fn of_creates_that_race_one_wins() {
    let (_folder, state) = in_folder();
    let objects = &state.objects();
    for name in (0..10).map(|round| format!("race/{round}")) {
        let name = &name;
        let winners: Vec<u8> = thread::scope(|scope| {
            let create = |byte| objects.create(name, &[byte; 100]).unwrap().then_some(byte);
            let racers = [1, 2, 3, 4].map(|byte| scope.spawn(move || create(byte)));
            racers.into_iter().filter_map(|racer| racer.join().unwrap()).collect()
        });
        assert_eq!(winners.len(), 1);
        assert_eq!(state.objects.fetch(name).unwrap().unwrap(), [winners[0]; 100]);
    }
}

#[test]
fn a_folder_shows_whole_objects_only_and_sweeps_old_drafts() {
    let (folder, state) = in_folder();
    let (objects, root) = (state.objects(), folder.path().join("shared/prod/a"));
    assert!(objects.list("a").unwrap().is_empty());
    objects.upload("a/one", &mut &b"old"[..]).unwrap();
    objects.upload("a/one", &mut &b"new"[..]).unwrap();
    objects.upload("a/below/two", &mut io::empty()).unwrap();
    let mut breaks_off = b"half".chain(fs::File::open(&root).unwrap());
    assert!(objects.upload("a/one", &mut breaks_off).unwrap_err().contains("a/one"));
    assert_eq!(state.objects.fetch("a/one").unwrap().unwrap(), b"new");

    fs::write(root.join(".draft-new"), b"").unwrap();
    let old = fs::File::create(root.join(".draft-old")).unwrap();
    old.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(objects.list("a").unwrap(), ["one"]);
    objects.remove(&["a/one", "a/none", "b/none"].map(String::from)).unwrap();
    let mut left: Vec<_> = fs::read_dir(root).unwrap().map(|it| it.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, [".draft-new", "below"]);
    assert!(objects.create("../out", b"").unwrap_err().contains("not an object's name"));
}

#[test]
fn nodes_that_start_together_agree_on_a_private_identity() {
    let (folder, state) = in_folder();
    let joined = thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| state.join(8).unwrap())).map(|node| node.join().unwrap())
    });
    for identity in &joined {
        assert_eq!(
            (&identity.id, identity.token.expose()),
            (&joined[0].id, joined[0].token.expose())
        );
    }
    assert_eq!((joined[0].id.len(), joined[0].token.expose().len()), (32, 64));
    let file = fs::metadata(folder.path().join("shared/prod/cluster.json")).unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
    assert!(state.objects().list("probes").unwrap().is_empty());
    assert!(refusal(state.join(16)).contains("set `partitions = 8`"));
    assert_eq!(state.found(8, "other").unwrap().id, joined[0].id);
}

#[test]
fn others_wait_for_a_founder_and_the_stored_form_is_fixed() {
    let (folder, state) = in_folder();
    let token = state.found(4, "abc").unwrap().token;
    assert!(matches!(state.join(4), Err(Setback::Passing(_))));
    state.finish_move().unwrap();
    assert_eq!(state.join(4).unwrap().id, "abc");

    let path = folder.path().join("shared/prod/cluster.json");
    let text = fs::read_to_string(&path).unwrap().replace(token.expose(), "T");
    let golden = r#"{"version":1,"id":"abc","partitions":4,"token":"T","from_lone_node":true}"#;
    assert_eq!(text.trim_end(), golden);
    for (text, words) in [
        (r#"{"version":2}"#.into(), "a later release"),
        (golden.replace("\"T\"", "\"a\\nb\""), "is damaged"),
        (String::new(), "is damaged"),
    ] {
        fs::write(&path, text).unwrap();
        assert!(refusal(state.join(4)).contains(words));
    }
}

/// A store that takes the condition and ignores it.
struct Careless(Arc<dyn Objects>);

impl Objects for Careless {
    fn create(&self, name: &str, mut bytes: &[u8]) -> Result<bool, String> {
        self.0.upload(name, &mut bytes).map(|()| true)
    }

    fn upload(&self, name: &str, from: &mut dyn Read) -> Result<(), String> {
        self.0.upload(name, from)
    }

    fn download(&self, name: &str, to: &mut dyn Write) -> Result<bool, String> {
        self.0.download(name, to)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, String> {
        self.0.list(folder)
    }

    fn remove(&self, names: &[String]) -> Result<(), String> {
        self.0.remove(names)
    }
}

#[test]
fn a_store_that_creates_twice_is_refused() {
    let (_folder, state) = in_folder();
    let careless = State { objects: Arc::new(Careless(state.objects())), ..state };
    assert!(refusal(careless.join(4)).contains("lets an object be created twice"));
    assert!(careless.identity().unwrap().is_none());
}
