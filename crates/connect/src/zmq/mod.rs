//! zmq.

use bidtally_plan::ConfigError;

pub(crate) fn source(opening: &mut crate::SourceOpening) -> Result<crate::OpenSource, ConfigError> {
    Err(opening.section.error("type", "not supported yet"))
}
