//! Judges a config by how much of its own sample it counts.

use anyhow::bail;
use bidtally_decode::{Cause, Counts};
use indicatif::HumanCount;

use super::sample::Sample;
use crate::commands::inputs::counted;

/// Fails if the config would lose most of the sample. Otherwise returns warnings of what it loses.
pub fn judge(counts: &Counts, sample: &Sample) -> anyhow::Result<Vec<String>> {
    let rejected = counts.rejected();
    let records = counts.accepted + counts.filtered + rejected;
    let footer = counts.rejected_by_cause[Cause::Syntax as usize].min(sample.footer_rows as u64);
    if counts.accepted == 0 {
        bail!("the inferred config accepts no record of the sample, so it was not printed");
    }
    if rejected - footer > counts.accepted {
        bail!("the inferred config rejects most records of the sample, so it was not printed");
    }
    let mut warnings = Vec::new();
    if rejected > footer {
        warnings.push(format!(
            "the config does not count {} of the sample's {}, for the reasons above",
            HumanCount(rejected - footer),
            counted(records, "record"),
        ));
    }
    if footer > 0 {
        warnings.push(format!(
            "the config rejects {} below the table; for a footer or other notes, give `run` \
             --max-rejects {footer}",
            counted(footer, "line"),
        ));
    }
    Ok(warnings)
}
