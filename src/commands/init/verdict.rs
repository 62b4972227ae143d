//! Judges a config by how much of its own sample it counts.

use anyhow::bail;
use bidtally_decode::Counts;
use indicatif::HumanCount;

use crate::commands::inputs::counted;

/// Fails if the config would lose most of the sample. Otherwise warns of any that it loses.
pub fn judge(counts: &Counts) -> anyhow::Result<Option<String>> {
    let rejected = counts.rejected();
    if counts.accepted == 0 {
        bail!("the inferred config accepts no record of the sample, so it was not printed");
    }
    if rejected > counts.accepted {
        bail!("the inferred config rejects most records of the sample, so it was not printed");
    }
    Ok((rejected > 0).then(|| {
        format!(
            "the config does not count {} of the sample's {}, for the reasons above",
            HumanCount(rejected),
            counted(counts.accepted + counts.filtered + rejected, "record"),
        )
    }))
}
