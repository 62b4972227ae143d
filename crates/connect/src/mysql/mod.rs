//! mysql.

use bidtally_plan::ConfigError;

pub(crate) fn sink(opening: &mut crate::SinkOpening) -> Result<crate::OpenSink, ConfigError> {
    Err(opening.section.error("type", "not supported yet"))
}
