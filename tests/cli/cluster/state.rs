//! What saved state asks of a bucket, in MinIO.

use std::thread;

use bidtally_cluster::Setback;
use bidtally_cluster::state_url::State;
use bidtally_plan::Config;

use super::harness::*;

fn state_in(bucket: &str, secret: &str) -> State {
    let text = format!(
        "streams.a.fields.b = 'uint'\n[cluster]\nstate_url = 's3://{bucket}/state'\n\
         [cluster.state]\nendpoint = '{}'\nregion = 'us-east-1'\naccess_key_id = '{}'\n\
         secret_access_key = '{secret}'",
        MINIO.endpoint(),
        MINIO.user(),
    );
    let config = Config::parse(&text, "a.toml".as_ref(), &|_| None).unwrap();
    State::read(&mut config.cluster.unwrap().settings, "prod").unwrap()
}

#[test]
fn a_bucket_creates_once_and_keeps_objects_of_any_size() {
    let bucket = format!("state{:012x}", fastrand::u64(..1 << 48));
    MINIO.create_readable_bucket(&bucket).unwrap();
    let state = state_in(&bucket, &MINIO.password());
    assert_eq!(state.join(4).unwrap().id, state.join(4).unwrap().id);
    let objects = &state.objects();
    let fetch = |name: &str| {
        let mut bytes = Vec::new();
        objects.download(name, &mut bytes).unwrap().then_some(bytes)
    };

    let winners: Vec<u8> = thread::scope(|scope| {
        let create = |byte| objects.create("a/1", &[byte]).unwrap().then_some(byte);
        let racers = [1, 2, 3, 4, 5, 6].map(|byte| scope.spawn(move || create(byte)));
        racers.into_iter().filter_map(|racer| racer.join().unwrap()).collect()
    });
    assert_eq!(fetch("a/1"), Some(winners));

    // Three parts on the way up, and three ranges on the way down.
    let mut large = vec![0; (16 << 20) + 1];
    fastrand::fill(&mut large);
    for (name, bytes) in [("a/files/large", &large[..]), ("a/files/empty", &[])] {
        objects.upload(name, &mut &*bytes).unwrap();
        assert!(fetch(name).is_some_and(|fetched| fetched == bytes), "{name}");
    }
    assert_eq!(objects.list("a").unwrap(), ["1"]);
    objects.remove(&["a/files/large", "a/none", "a/1"].map(String::from)).unwrap();
    assert_eq!((objects.list("a/files").unwrap(), fetch("a/1")), (vec!["empty".into()], None));

    for (state, cause) in [
        (state_in("absent", &MINIO.password()), "the bucket `absent` does not exist"),
        (state_in(&bucket, "not-the-secret"), "access is denied"),
    ] {
        let Err(Setback::Passing(words)) = state.join(4) else { panic!("{cause}") };
        assert!(words.contains(cause) && !words.contains("not-the-secret"), "{words}");
    }
}
