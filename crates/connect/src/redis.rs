//! Redis and Valkey, as a sink for bidders: a hash for each account, campaign and device.

mod access;
mod nodes;
mod store;

use bidtally_plan::ConfigError;

use self::access::Access;
use self::nodes::Nodes;
use self::store::RedisStore;
use crate::bidders::BidderSink;
use crate::bidders::settings::{Dialect, Settings};
use crate::{OpenSink, SinkOpening};

const DIALECT: Dialect = Dialect {
    schemes: &["redis", "rediss"],
    port: 6379,
    example: "redis://HOST:6379/0, or rediss:// for TLS",
    prefix_marks: "_-.:",
};

pub(crate) fn sink(opening: &mut SinkOpening) -> Result<OpenSink, ConfigError> {
    let settings = Settings::read(opening, &DIALECT)?;
    let section = &mut opening.section;
    let database = match settings.path.as_str() {
        "" => 0,
        path => path.parse::<u32>().map_err(|_| {
            section.error("url", "its path must be a database's number, such as `/0`")
        })?,
    };
    let is_tls = settings.scheme == "rediss";
    let ca_file = section.path("ca_file")?;
    if ca_file.is_some() && !is_tls {
        return Err(section.error("ca_file", "`ca_file` needs a URL that starts with rediss://"));
    }

    let place = format!("redis://{}/{database} under {}", settings.address, settings.prefix);
    let Settings { user, password, timeout, .. } = settings;
    let access = Access { user, password, database, is_tls, ca_file, timeout };
    let store = RedisStore::new(Nodes::new(settings.address, access), settings.prefix);
    Ok(OpenSink {
        sink: Box::new(BidderSink::new(&opening.sink.name, store)),
        destination: place.clone(),
        place,
        wants: settings.wants,
    })
}
