//! How far a new config differs from the one that is running.

use crate::{Config, Section, TlsFiles};

/// The deepest part of a server that a new config touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// At most who may call, and how long they may take.
    Access,
    /// What is counted, or where it comes from or goes.
    Engine,
    /// This key or table, which is fixed at the start.
    Process(&'static str),
}

impl Config {
    /// What it takes to go from this config to `next`.
    pub fn reach_of(&self, next: &Config) -> Reach {
        let (old, new) = (&self.server, &next.server);
        let paths = |tls: &Option<TlsFiles>| tls.clone().map(|files| (files.cert, files.key));
        let clusters = [self, next].map(|config| config.cluster.iter().map(|it| &it.settings));
        let fixed = [
            ("ingest_listen", old.ingest_listen == new.ingest_listen),
            ("api_listen", old.api_listen == new.api_listen),
            ("data_dir", old.data_dir == new.data_dir),
            ("threads", old.threads == new.threads),
            ("memory_limit", old.memory_limit == new.memory_limit),
            ("max_connections", old.max_connections == new.max_connections),
            ("ingest_tls", paths(&old.ingest_tls) == paths(&new.ingest_tls)),
            ("api_tls", paths(&old.api_tls) == paths(&new.api_tls)),
            ("[cluster]", say_the_same(clusters)),
        ];
        if let Some((key, _)) = fixed.into_iter().find(|(_, is_same)| !is_same) {
            return Reach::Process(key);
        }
        let both = [self, next];
        let is_same = self.plan.stored_text() == next.plan.stored_text()
            && digests(self).eq(digests(next))
            && old.max_body == new.max_body
            && self.price_keys == next.price_keys
            && say_the_same(both.map(|config| config.sinks.iter().map(|it| &it.settings)))
            && say_the_same(both.map(|config| config.sources.iter().map(|it| &it.settings)))
            // A source that listens has its own copy of the tokens.
            && (self.sources.is_empty() || self.has_the_tokens_of(next));
        if is_same { Reach::Access } else { Reach::Engine }
    }

    fn has_the_tokens_of(&self, other: &Config) -> bool {
        let [ours, theirs] = [self, other]
            .map(|config| config.tokens.iter().map(|it| (it.token.expose(), &it.scopes)));
        ours.eq(theirs)
    }
}

fn digests(config: &Config) -> impl Iterator<Item = u64> {
    config.plan.lookups.iter().map(|lookup| lookup.table.digest())
}

fn say_the_same<'a>([old, new]: [impl ExactSizeIterator<Item = &'a Section>; 2]) -> bool {
    old.len() == new.len() && old.zip(new).all(|(old, new)| old.says_the_same_as(new))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: &str = "streams.a.fields = { b = 'uint' }\n\
                        rollups.r = { stream = 'a', keys = ['b'] }\n\
                        sinks.s = { type = 'files', url = 'out' }\n";
    const SOURCE: &str = "sources.z = { type = 'files', url = 'in', stream = 'a' }\n";
    const TOKEN: &str = "tokens = [{ token = 'a-long-enough-token', scopes = ['read'] }]\n";

    #[test]
    fn a_change_reaches_no_deeper_than_it_must() {
        let read = |text: &str| Config::parse(text, "a.toml".as_ref(), &|_| None).unwrap();
        let with = |more: &str| format!("{BASE}{more}");
        for (old, new, reach) in [
            (with(""), format!("# a comment\n\n{BASE}"), Reach::Access),
            (with(""), with(TOKEN), Reach::Access),
            (with(""), with("server.idle_timeout = '3s'"), Reach::Access),
            (with(SOURCE), with(SOURCE), Reach::Access),
            (with(SOURCE), with(SOURCE) + TOKEN, Reach::Engine),
            (with(""), with(SOURCE), Reach::Engine),
            (with(""), BASE.replace("'out'", "'elsewhere'"), Reach::Engine),
            (with(""), BASE.replace("sinks.s", "sinks.t"), Reach::Engine),
            (with(""), BASE.replace("['b']", "[]"), Reach::Engine),
            (with(""), with("server.max_depth = 9"), Reach::Engine),
            (with(""), with("server.threads = 3"), Reach::Process("threads")),
            (with(""), with("cluster.brokers = '127.0.0.1:1'"), Reach::Process("[cluster]")),
        ] {
            assert_eq!(read(&old).reach_of(&read(&new)), reach, "{new}");
        }
    }
}
