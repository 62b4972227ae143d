//! The keys of a `files` source, and which names it reads.

use std::time::Duration;

use bidtally_decode::Chunks;
use bidtally_plan::{ConfigError, Limits, Section, Stream};
use glob::{MatchOptions, Pattern};

use crate::SourceOpening;

const INFLATED_BYTES_MIN: usize = 1 << 20;
/// What editors, browsers, FTP clients and Hadoop call a file that they are still writing.
const TEMPORARY_ENDINGS: [&str; 9] =
    ["~", ".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".swp", "._copying_"];

pub(super) struct Settings {
    pub stream_index: usize,
    pub stream: Stream,
    /// The plan's, less what a body holds beside its longest record.
    pub limits: Limits,
    pub globs: Vec<Pattern>,
    pub poll_every: Duration,
    /// How long an object must stay as it is before it is read.
    pub settle: Duration,
    /// Whether other content under a name that has been read is a new object.
    pub reads_overwritten: bool,
    pub forget_after: Duration,
}

impl Settings {
    pub fn read(opening: &mut SourceOpening, is_folder: bool) -> Result<Self, ConfigError> {
        let (section, plan) = (&mut opening.section, &opening.config.plan);
        if plan.limits.max_inflated < INFLATED_BYTES_MIN {
            let message = "a `files` source needs a `max_inflated` of at least 1MiB";
            return Err(section.error("type", message));
        }
        let max_inflated = plan.limits.max_inflated - Chunks::BYTES - Chunks::BODY_SLACK_BYTES;
        // An object of a bucket appears whole, and each listing there is paid for.
        let [poll_every, settle] =
            if is_folder { [1, 5] } else { [10, 0] }.map(Duration::from_secs);
        let poll_every = section.duration("poll_every")?.unwrap_or(poll_every);
        if poll_every.is_zero() {
            return Err(section.error("poll_every", "it must be longer than zero"));
        }
        let reads_overwritten =
            section.choice_or_default("on_overwrite", &[("report", false), ("read", true)])?;
        Ok(Self {
            stream_index: opening.source.stream,
            stream: plan.streams[opening.source.stream].clone(),
            limits: Limits { max_inflated, ..plan.limits },
            globs: globs(section)?,
            poll_every,
            settle: section.duration("settle")?.unwrap_or(settle),
            reads_overwritten,
            forget_after: section.duration_or_default("forget_after")?,
        })
    }

    /// `name` is a path from the source's folder.
    pub fn reads(&self, name: &str) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let matches = |glob: &Pattern| match glob.as_str().contains('/') {
            true => glob.matches_with(name, options),
            false => glob.matches_with(last_part(name), options),
        };
        !name.split('/').any(is_hidden) && (self.globs.is_empty() || self.globs.iter().any(matches))
    }
}

pub(super) fn last_part(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

/// Whether a file or folder of this name is hidden or temporary.
pub(super) fn is_hidden(part: &str) -> bool {
    let lower = part.to_ascii_lowercase();
    part.starts_with(['.', '_'])
        || part.starts_with("~$")
        || part == "lost+found"
        || TEMPORARY_ENDINGS.iter().any(|ending| lower.ends_with(ending))
}

fn globs(section: &mut Section) -> Result<Vec<Pattern>, ConfigError> {
    let texts = match section.strings("glob") {
        Ok(texts) => texts.unwrap_or_default(),
        Err(_) => vec![section.required_string("glob")?],
    };
    let parse = |text: &String| match Pattern::new(text) {
        _ if text.split('/').any(|part| matches!(part, "" | "." | "..")) => {
            Err(section.error("glob", "a `glob` starts from the source's `url`, as `*/*.csv` does"))
        }
        _ if text.contains('{') => Err(section
            .error("glob", "a `glob` has no `{a,b}`")
            .with_help("give a list, such as [\"*.csv\", \"*.csv.gz\"]")),
        parsed => {
            parsed.map_err(|error| section.error("glob", format!("bad `glob`: {}", error.msg)))
        }
    };
    texts.iter().map(parse).collect()
}
