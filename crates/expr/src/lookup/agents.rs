//! User agents, parsed by the rules of ua-parser's `regexes.yaml`.
//!
//! The rules are kept as a table's rows, and so are stored and compared as any others are. Each of
//! the three parts is built, and run on an agent, only if one of its columns is asked for.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use ua_parser::{device, os, user_agent};

use super::memo::{Cell, Cells};
use super::patterns::overflows_model;
use super::{Answer, KeyedRows};
use crate::{Type, Value};

/// The columns of a lookup of user agents. Each part's name is followed by its major version.
pub const AGENT_COLUMNS: [&str; 5] = ["browser", "browser_major", "os", "os_major", "device"];
/// ua-parser's name for whatever no rule knows.
const UNKNOWN: &str = "Other";
/// About how much memory a compiled rule takes, on average.
pub(super) const USUAL_BYTES: usize = 16 << 10;

/// The cells of a rule's row, which is part of the stored format. The first is the rule's place.
pub(super) const RULE_TYPES: [Type; 6] =
    [Type::Uint, Type::Uint, Type::String, Type::Bool, Type::String, Type::String];
const PART: usize = 1;
const PATTERN: usize = 2;
const IGNORES_CASE: usize = 3;
const NAME: usize = 4;
const MAJOR: usize = 5;

/// What a rule finds in a user agent. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum AgentPart {
    Browser = 0,
    Os = 1,
    Device = 2,
}

/// One rule of ua-parser. In a replacement, `$1` to `$9` stand for the pattern's groups.
#[derive(Clone, Debug)]
pub struct AgentRule {
    /// The list that it is in.
    pub part: AgentPart,
    /// A regular expression.
    pub pattern: String,
    /// Whether it has `regex_flag: 'i'`.
    pub ignores_case: bool,
    /// The replacement for the name, which is otherwise the first group.
    pub name: Option<String>,
    /// The replacement for the major version, which is otherwise the second group.
    pub major: Option<String>,
}

impl AgentRule {
    pub(super) fn to_row(&self, place: usize) -> [Value<'_>; 6] {
        let [name, major] =
            [&self.name, &self.major].map(|it| it.as_deref().map_or(Value::Null, Value::String));
        let (place, part) = (Value::Uint(place as u64), Value::Uint(self.part as u64));
        [place, part, Value::String(&self.pattern), Value::Bool(self.ignores_case), name, major]
    }
}

/// The compiled rules of one part.
enum Extractor {
    Browser(user_agent::Extractor<'static>),
    Os(os::Extractor<'static>),
    Device(device::Extractor<'static>),
}

impl Extractor {
    fn new(rules: &KeyedRows, part: usize) -> Result<Self, String> {
        let (mut browsers, mut systems, mut devices) =
            (user_agent::Builder::new(), os::Builder::new(), device::Builder::new());
        let is_own = |row: &usize| rules.get(PART, *row) == Value::Uint(part as u64);
        // A stored plan may be read with no rules at all.
        if rules.len() > 0 && !(0..rules.len()).any(|row| is_own(&row)) {
            return Err("its file has no rule for that column".into());
        }
        for row in (0..rules.len()).filter(is_own) {
            let owned = |column| rules.text(column, row).map(|text| Cow::from(text.to_owned()));
            let pattern = rules.text(PATTERN, row).unwrap_or_default();
            let flags = if rules.get(IGNORES_CASE, row) == Value::Bool(true) { "(?i)" } else { "" };
            let (regex, name, major) =
                ([flags, pattern].concat().into(), owned(NAME), owned(MAJOR));
            let refuse = |error| format!("the rule `{pattern}` {}", explain(error));
            if overflows_model(pattern) {
                return Err(format!("the rule `{pattern}` needs 16 or more repeats; write `+`"));
            }
            if part == AgentPart::Browser as usize {
                let (family_replacement, v1_replacement) = (name, major);
                let rest = Default::default();
                let rule = user_agent::Parser { regex, family_replacement, v1_replacement, ..rest };
                browsers = browsers.push(rule).map_err(refuse)?;
            } else if part == AgentPart::Os as usize {
                let (os_replacement, os_v1_replacement, rest) = (name, major, Default::default());
                let rule = os::Parser { regex, os_replacement, os_v1_replacement, ..rest };
                systems = systems.push(rule).map_err(|error| refuse(error.into()))?;
            } else {
                let rule = device::Parser { regex, device_replacement: name, ..Default::default() };
                devices = devices.push(rule).map_err(|error| refuse(error.into()))?;
            }
        }
        let built = match part {
            0 => browsers.build().map(Self::Browser),
            1 => systems.build().map(Self::Os),
            _ => devices.build().map(Self::Device),
        };
        built.map_err(|_| "its rules are too many".into())
    }

    /// Adds the name and the major version to `text`, if a rule matches.
    #[inline(never)]
    fn parse(&self, agent: &str, text: &mut String) -> Option<[Cell; 2]> {
        let (name, major) = match self {
            Self::Browser(it) => it.extract(agent).map(|it| (it.family, it.major.map(Cow::from))),
            Self::Os(it) => it.extract(agent).map(|it| (it.os, it.major)),
            Self::Device(it) => it.extract(agent).map(|it| (it.device, None)),
        }?;
        Some([name, major.unwrap_or_default()].map(|value| {
            let start = text.len() as u32;
            text.push_str(&value);
            if value.is_empty() { Cell::Null } else { Cell::Text(start, text.len() as u32) }
        }))
    }
}

/// Ends a sentence that starts with the rule.
fn explain(error: ua_parser::Error) -> String {
    match error {
        ua_parser::Error::ParseError(ua_parser::ParseError::SyntaxError(text)) => {
            let cause = text.rsplit("error: ").next().unwrap_or_default();
            format!("is not a regular expression: {cause}")
        }
        ua_parser::Error::MissingGroup(group) => format!("has no group for `${group}`"),
        _ => "is too large".into(),
    }
}

/// Each part's rules, compiled when they are first needed.
#[derive(Clone, Default)]
pub(super) struct Agents([OnceLock<Result<Arc<Extractor>, String>>; 3]);

impl Agents {
    fn part(&self, rules: &KeyedRows, part: usize) -> Result<&Extractor, String> {
        let built = self.0[part].get_or_init(|| Extractor::new(rules, part).map(Arc::new));
        built.as_deref().map_err(String::clone)
    }

    pub fn prepare(&self, rules: &KeyedRows, column: usize) -> Result<(), String> {
        self.part(rules, column / 2).map(drop)
    }

    /// `cells` and `text` are what the thread remembers of this agent.
    pub fn look_up<'a>(
        &self,
        rules: &KeyedRows,
        agent: &str,
        column: usize,
        (cells, text): (&mut Cells, &'a mut String),
    ) -> Answer<'a> {
        let part = column / 2;
        if cells[column] == Cell::Unknown {
            let parsed = self.part(rules, part).ok().and_then(|it| it.parse(agent, text));
            let parsed = parsed.unwrap_or([Cell::Null; 2]);
            cells[2 * part..].iter_mut().zip(parsed).for_each(|(cell, parsed)| *cell = parsed);
        }
        let value = match cells[column] {
            Cell::Text(start, end) => Value::String(&text[start as usize..end as usize]),
            _ if column == 2 * part => Value::String(UNKNOWN),
            _ => Value::Null,
        };
        // Many an agent names no system or device, but the rules should know its browser.
        Answer { value, is_miss: part == AgentPart::Browser as usize && cells[0] == Cell::Null }
    }
}
