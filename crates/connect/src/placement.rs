//! A source's `node`, and the rule that no record has two readers.

use bidtally_connector::{NamedSource, Placement};
use bidtally_plan::{ClusterConfig, Config, ConfigError, Section};

pub fn read(section: &mut Section, config: &Config) -> Result<Placement, ConfigError> {
    let node = section.string("node")?;
    match &node {
        Some(_) if config.cluster.is_none() => {
            let message = "`node` names an edge of a cluster, and there is no `[cluster]`";
            Err(section.error("node", message))
        }
        Some(name) if !ClusterConfig::is_name(name) => Err(section
            .error("node", "no node can have this name")
            .with_help("give the `node` of an edge's `[cluster]`")),
        _ => Ok(Placement { node, ..Placement::default() }),
    }
}

pub fn check(
    source: &NamedSource,
    earlier: &[NamedSource],
    section: &Section,
    config: &Config,
) -> Result<(), ConfigError> {
    let NamedSource { name, identity, placement, .. } = source;
    if config.cluster.is_some() && placement.node.is_none() && !placement.listens {
        let message = format!("in a cluster, the source `{name}` needs the key `node`");
        let help = "name the edge that reads it, as every edge would otherwise count its records";
        return Err(section.error("node", message).with_help(help));
    }
    for twin in earlier.iter().filter(|other| other.identity == *identity) {
        let both = format!("the sources `{}` and `{name}` would both read", twin.name);
        let (own, other) = (&placement.share, &twin.placement.share);
        if own.is_empty() || other.is_empty() {
            let error = section.error("url", format!("{both} {identity}"));
            let is_shareable = !placement.common.is_empty();
            let help = "to share a topic, give each its own `partitions`";
            return Err(if is_shareable { error.with_help(help) } else { error });
        }
        if let Some(part) = own.iter().find(|part| other.contains(part)) {
            return Err(section.error("partitions", format!("{both} {part} of {identity}")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLUSTER: &str = "[cluster]\nbrokers = 'a:1'";

    fn open(keys: &str, rest: &str) -> Result<Placement, String> {
        let text =
            format!("streams.a.fields.b = 'uint'\n[sources.c]\nstream = 'a'\n{keys}\n{rest}");
        let config = Config::parse(&text, "a.toml".as_ref(), &|_| None).unwrap();
        let opened = crate::open_sources(&config).map_err(|error| error.message().to_owned());
        Ok(opened?.remove(0).placement)
    }

    #[test]
    fn a_pulled_source_has_a_node_in_a_cluster_and_only_there() {
        let files = |node: &str, rest| open(&format!("type = 'files'\nurl = 'in'\n{node}"), rest);
        assert_eq!(files("node = 'edge-1'", CLUSTER).unwrap().node.unwrap(), "edge-1");
        assert!(files("", CLUSTER).unwrap_err().contains("needs the key `node`"));
        assert!(files("node = 'a b'", CLUSTER).unwrap_err().contains("no node can"));
        assert!(files("node = 'edge-1'", "").unwrap_err().contains("no `[cluster]`"));
    }

    #[cfg(feature = "zmq")]
    #[test]
    fn only_a_socket_that_listens_may_run_on_every_edge() {
        let pull = "type = 'zmq'\nurl = 'tcp://127.0.0.1:5555'\nsocket = 'pull'";
        assert!(open(pull, CLUSTER).unwrap().listens);
        let connecting = open(&format!("{pull}\nconnect = true"), CLUSTER);
        assert!(connecting.unwrap_err().contains("needs the key `node`"));
    }
}
