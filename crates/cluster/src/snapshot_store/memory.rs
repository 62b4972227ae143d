//! An object store in memory, which fails as its seed says.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use bidtally_connector::Objects;
use bidtally_store::lock;
use fastrand::Rng;

type Stored = BTreeMap<String, Vec<u8>>;
type Hook = Arc<dyn Fn() + Send + Sync>;

/// Clones share it.
#[derive(Clone)]
pub struct MemoryObjects {
    shared: Arc<Mutex<Shared>>,
    before_call: Option<Hook>,
}

struct Shared {
    objects: Stored,
    rng: Rng,
    failure_chance: f64,
    uploads: u64,
}

impl MemoryObjects {
    /// An empty store with no faults.
    pub fn new(seed: u64) -> Self {
        let (objects, rng) = (Stored::new(), Rng::with_seed(seed));
        let shared = Shared { objects, rng, failure_chance: 0.0, uploads: 0 };
        Self { shared: Arc::new(Mutex::new(shared)), before_call: None }
    }

    /// Makes calls fail this often, half of them before their effect and half after.
    pub fn fail(&self, chance: f64) {
        lock(&self.shared).failure_chance = chance;
    }

    /// The same store, for a caller whose every call first waits for `hook`.
    pub fn with_hook(&self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { shared: self.shared.clone(), before_call: Some(Arc::new(hook)) }
    }

    /// Looks at the objects or changes them, with no fault.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut Stored) -> T) -> T {
        edit(&mut lock(&self.shared).objects)
    }

    /// How many have been tried.
    pub fn uploads(&self) -> u64 {
        lock(&self.shared).uploads
    }

    fn call<T>(&self, effect: impl FnOnce(&mut Stored) -> T) -> Result<T, String> {
        if let Some(hook) = &self.before_call {
            hook();
        }
        let shared = &mut *lock(&self.shared);
        if shared.rng.f64() >= shared.failure_chance {
            return Ok(effect(&mut shared.objects));
        }
        if shared.rng.bool() {
            effect(&mut shared.objects);
        }
        Err("the store did not answer".into())
    }
}

impl Objects for MemoryObjects {
    fn create(&self, name: &str, bytes: &[u8]) -> Result<bool, String> {
        self.call(|objects| {
            !objects.contains_key(name) && objects.insert(name.into(), bytes.into()).is_none()
        })
    }

    fn upload(&self, name: &str, from: &mut dyn Read) -> Result<(), String> {
        let mut bytes = Vec::new();
        from.read_to_end(&mut bytes).map_err(|error| error.to_string())?;
        lock(&self.shared).uploads += 1;
        self.call(|objects| drop(objects.insert(name.into(), bytes)))
    }

    fn download(&self, name: &str, to: &mut dyn Write) -> Result<bool, String> {
        let Some(bytes) = self.call(|objects| objects.get(name).cloned())? else {
            return Ok(false);
        };
        to.write_all(&bytes).map(|()| true).map_err(|error| error.to_string())
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, String> {
        self.call(|objects| {
            let below = objects.keys().filter_map(|it| it.strip_prefix(folder)?.strip_prefix('/'));
            below.filter(|name| !name.contains('/')).map(str::to_owned).collect()
        })
    }

    fn remove(&self, names: &[String]) -> Result<(), String> {
        names.iter().try_for_each(|name| self.call(|objects| drop(objects.remove(name))))
    }
}
