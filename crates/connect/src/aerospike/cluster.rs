//! The asynchronous client, behind calls that block and have a timeout.

use std::time::Duration;

use aerospike::{AdminPolicy, AuthMode, BatchOperation, BatchPolicy, Client, ClientPolicy};
use aerospike::{Error, Host};
use tokio::runtime::{Builder, Runtime};

use crate::bidders::settings::Address;

/// Result codes: invalid user, password or credential, expired password, and not authenticated.
const LOGIN_REFUSED: [u8; 5] = [60, 62, 65, 63, 80];
const SECURITY_NOT_SUPPORTED: u8 = 51;

pub struct Cluster {
    seeds: Vec<Address>,
    login: AuthMode,
    timeout: Duration,
    session: Option<Session>,
}

struct Session {
    client: Client,
    /// Its one thread follows changes of the cluster between calls. Dropping it ends that.
    runtime: Runtime,
}

impl Cluster {
    pub fn new(seeds: Vec<Address>, login: AuthMode, timeout: Duration) -> Self {
        Self { seeds, login, timeout, session: None }
    }

    /// Success says nothing of the rows: each has a result of its own.
    pub fn batch(&mut self, operations: &mut [BatchOperation]) -> Result<(), String> {
        let mut policy = BatchPolicy::default();
        policy.base_policy.total_timeout = self.timeout_ms();
        policy.base_policy.socket_timeout = self.timeout_ms();
        self.call(async |client| client.batch(&policy, operations).await)
    }

    /// Each node's answer to an info command.
    pub fn info(&mut self, command: &str) -> Result<Vec<String>, String> {
        let policy = AdminPolicy { timeout: self.timeout_ms() };
        self.call(async |client| {
            let mut answers = Vec::new();
            for node in client.nodes() {
                answers.extend(node.info(&policy, &[command]).await?.into_values());
            }
            Ok(answers)
        })
    }

    fn call<T>(
        &mut self,
        call: impl AsyncFnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T, String> {
        // While it knows any node it finds the others by itself, even with every seed down.
        let session = match self.session.take() {
            Some(session) if session.client.is_connected() => session,
            _ => self.connect()?,
        };
        let result = self.wait(&session.runtime, call(&session.client));
        self.session = Some(session);
        result
    }

    fn connect(&self) -> Result<Session, String> {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("aerospike").enable_all().build();
        let runtime = runtime.map_err(|error| format!("cannot start a thread: {error}"))?;
        let policy = ClientPolicy {
            auth_mode: self.login.clone(),
            timeout: self.timeout_ms(),
            login_timeout: self.timeout_ms(),
            ..ClientPolicy::default()
        };
        let hosts: Vec<_> =
            self.seeds.iter().map(|seed| Host::new(&seed.host, seed.port)).collect();
        let client = self.wait(&runtime, Client::new(&policy, &hosts))?;
        Ok(Session { client, runtime })
    }

    /// The client's own timeouts come first, and say more. This one leaves room for each seed's.
    fn wait<T>(
        &self,
        runtime: &Runtime,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, String> {
        let (seed, patience) = (&self.seeds[0], self.timeout * (self.seeds.len() as u32 + 1));
        match runtime.block_on(async { tokio::time::timeout(patience, Box::pin(call)).await }) {
            Ok(result) => result.map_err(|error| format!("{seed}: {}", explain(&error))),
            Err(_) => Err(format!("{seed} did not answer within {patience:?}")),
        }
    }

    fn timeout_ms(&self) -> u32 {
        u32::try_from(self.timeout.as_millis()).unwrap_or(u32::MAX)
    }
}

/// The client's error in words, on one line.
pub fn explain(error: &Error) -> String {
    let text = error.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    // The client gives a failed login only as text, inside its list of the seeds that it tried.
    let has = |code: u8| [':', ','].iter().any(|end| text.contains(&format!("Error {code}{end}")));
    if LOGIN_REFUSED.into_iter().any(has) {
        format!("the user or password is wrong, expired or missing ({text})")
    } else if has(SECURITY_NOT_SUPPORTED) {
        format!("this edition takes no user or password ({text})")
    } else {
        text
    }
}
