//! ua-parser's `regexes.yaml` to a table of its rules.
//!
//! The file is a map of three lists, and each rule in them is a map of texts. It is read event by
//! event, so that an error has its line, and no alias can make a small file large.

use bidtally_expr::{AgentPart, AgentRule, LookupTable};
use bidtally_plan::LookupFile;
use encoding_rs::UTF_8;
use yaml_rust2::Event;
use yaml_rust2::parser::Parser;
use yaml_rust2::scanner::TScalarStyle;

use super::reworded;
use crate::{excerpt, text};

/// Each list's name and part, and its rules' keys for the name and for the major version.
const LISTS: [(&str, AgentPart, [&str; 2]); 3] = [
    ("user_agent_parsers", AgentPart::Browser, ["family_replacement", "v1_replacement"]),
    ("os_parsers", AgentPart::Os, ["os_replacement", "os_v1_replacement"]),
    ("device_parsers", AgentPart::Device, ["device_replacement", ""]),
];

pub(super) fn read(file: &LookupFile, bytes: &[u8]) -> Result<LookupTable, String> {
    let path = file.path.display();
    let (encoding, mark_len) = text::detect(bytes, UTF_8)
        .map_err(|error| format!("{path}: {}", reworded(&error.to_string())))?;
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark_len..]);
    let text = text.filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| format!("{path}: the file is not text; save it as UTF-8"))?;
    let mut events = Events { parser: Parser::new_from_str(&text), line: 1 };
    let mut table = file.empty_table();
    events.lists(&mut table).map_err(|cause| format!("{path}, line {}: {cause}", events.line))?;
    if table.row_count() == Some(0) {
        return Err(format!("{path}: the file has no rule"));
    }
    Ok(table)
}

struct Events<'a> {
    parser: Parser<std::str::Chars<'a>>,
    /// The line of the latest event.
    line: usize,
}

impl Events<'_> {
    fn next(&mut self) -> Result<Event, String> {
        loop {
            let (event, marker) = self.parser.next_token().map_err(|error| {
                self.line = error.marker().line();
                format!("broken YAML: {}", error.info())
            })?;
            self.line = marker.line();
            match event {
                Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {}
                Event::Alias(_) => return Err("write this value out, in place of an alias".into()),
                event => return Ok(event),
            }
        }
    }

    fn lists(&mut self, table: &mut LookupTable) -> Result<(), String> {
        let expected = || "expected `user_agent_parsers`, `os_parsers` or `device_parsers`".into();
        loop {
            let name = match self.next()? {
                Event::StreamEnd => return Ok(()),
                Event::MappingStart(..) | Event::MappingEnd => continue,
                Event::Scalar(name, ..) => name,
                _ => return Err(expected()),
            };
            let (_, part, keys) = LISTS.iter().find(|list| list.0 == name).ok_or_else(expected)?;
            if !matches!(self.next()?, Event::SequenceStart(..)) {
                return Err(format!("`{name}` must be a list of rules"));
            }
            while let Some(rule) = self.rule(*part, keys)? {
                table.add_rule(&rule).map_err(|_| "the rules are too many")?;
            }
        }
    }

    /// The next rule of a list, or `None` at its end.
    fn rule(&mut self, part: AgentPart, keys: &[&str; 2]) -> Result<Option<AgentRule>, String> {
        const EXAMPLE: &str = "a rule has texts by name, and one is its `regex`";
        match self.next()? {
            Event::SequenceEnd => return Ok(None),
            Event::MappingStart(..) => {}
            _ => return Err(EXAMPLE.into()),
        }
        let (first_line, pattern) = (self.line, String::new());
        let mut rule = AgentRule { part, pattern, ignores_case: false, name: None, major: None };
        loop {
            let key = match self.next()? {
                Event::MappingEnd => break,
                Event::Scalar(key, ..) => key,
                _ => return Err(EXAMPLE.into()),
            };
            let Event::Scalar(value, style, ..) = self.next()? else { return Err(EXAMPLE.into()) };
            match &key[..] {
                _ if style == TScalarStyle::Plain && matches!(&value[..], "" | "~" | "null") => {}
                _ if value.contains('\0') => return Err("a rule holds a NUL character".into()),
                "regex" => rule.pattern = value,
                "regex_flag" if value == "i" => rule.ignores_case = true,
                "regex_flag" => {
                    return Err(format!("unknown flag `{}`", excerpt(value.as_bytes())));
                }
                key if key == keys[0] => rule.name = Some(value),
                key if key == keys[1] => rule.major = Some(value),
                _ => {}
            }
        }
        if rule.pattern.is_empty() {
            self.line = first_line;
            return Err(EXAMPLE.into());
        }
        Ok(Some(rule))
    }
}
