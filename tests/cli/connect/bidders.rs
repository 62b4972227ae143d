//! What the sinks for bidders share: a view of their server, and cases that each must pass.

pub mod direct;
pub mod serving;

use std::sync::Arc;
use std::time::Duration;

use bidtally_connector::{NamedSink, SinkError};
use bidtally_plan::{Config, ConfigError};
use serde_json::Value;

use crate::books::LEDGER;

/// One prefix on a server, reached with the server's own client.
pub trait Shelf {
    /// The keys of a sink's table that make it write here.
    fn keys(&self) -> String;

    /// A record as an object. A count is an array under its name, and all else is text.
    fn read(&self, kind: &str, id: &str) -> Option<Value>;

    /// `None` if the record lasts for ever.
    fn ttl(&self, kind: &str, id: &str) -> Option<Duration>;

    fn delete(&self, kind: &str, id: &str);

    /// Stores something there that is none of bidtally's.
    fn spoil(&self, kind: &str, id: &str);

    /// Null if the record or its field is missing.
    fn field(&self, kind: &str, id: &str, name: &str) -> Value {
        self.read(kind, id).map_or(Value::Null, |record| record[name].clone())
    }
}

/// A prefix that no other test or earlier run has used.
pub fn fresh_prefix() -> String {
    format!("t{:016x}", fastrand::u64(..))
}

/// The example ledger, with one more sink.
pub fn plan(keys: &str) -> String {
    format!("{LEDGER}\n[sinks.bidders]\n{keys}\n")
}

/// The last sink of a config.
pub fn open(config: &str) -> Result<NamedSink, ConfigError> {
    let config = Config::parse(config, "bidtally.toml".as_ref(), &|_| None)?;
    let mut sinks = bidtally_connect::open_sinks(&config, Arc::new(bidtally_store::RealDisk))?;
    Ok(sinks.pop().unwrap())
}

#[track_caller]
pub fn assert_fails(result: Result<(), SinkError>, cause: &str) -> String {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(cause), "{cause:?} is not in {error:?}");
    error
}

#[track_caller]
pub fn assert_refused(config: &str, cause: &str) {
    let error = open(config).err().expect("the config is refused").to_string();
    assert!(error.contains(cause), "{cause:?} is not in {error:?}");
    assert!(!error.contains("hunter2"), "{error}");
}

/// A test of each shared case, on the shelf that an expression gives. An attribute may follow.
macro_rules! shared_cases {
    ($shelf:expr) => {
        crate::connect::bidders::shared_cases!($shelf, #[cfg(test)]);
    };
    ($shelf:expr, #[$attribute:meta]) => {
        crate::connect::bidders::shared_cases!($shelf, #[$attribute];
            direct::books_are_exact_and_never_go_back,
            direct::any_text_is_an_id_of_its_own,
            direct::a_forgotten_device_stays_forgotten,
            direct::a_device_lasts_until_its_last_count,
            direct::racing_writers_lose_no_count,
            direct::shards_share_a_device_and_each_keeps_its_own_time,
            direct::a_foreign_record_is_named_and_stops_no_other,
            direct::lost_and_old_books_are_put_back_unasked,
            serving::a_bidder_sees_caps_and_budgets_fill
        );
    };
    ($shelf:expr, #[$attribute:meta]; $($module:ident::$case:ident),+) => {$(
        #[test]
        #[$attribute]
        fn $case() {
            crate::connect::bidders::$module::$case(&$shelf);
        }
    )+};
}
pub(super) use shared_cases;
