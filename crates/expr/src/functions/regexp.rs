//! Regular expressions, on the engine of the `regex` crate.
//!
//! The engine is used directly, so that each thread has search caches of its own and takes no
//! lock, and so that the text which repeated searches read can be measured.

mod syntax;

use std::cell::{RefCell, RefMut};
use std::error::Error;

use regex_automata::hybrid::dfa::{self, DFA};
use regex_automata::meta::{self, Regex};
use regex_automata::nfa::thompson;
use regex_automata::util::captures::Captures;
use regex_automata::{Input, util};
use thread_local::ThreadLocal;

use super::Setup;
use crate::kernel::{Computed, Kernel, NULL, Nulls, WRITTEN, check_length, part};
use crate::tree::Scalar::{Bool, Integer, Text};
use crate::{CompileError, EvalError};

const PATTERN_BYTES_MAX: usize = 32 << 10;

/// A search costs at most the text's length times the size of the compiled pattern.
const COMPILED_BYTES_MAX: usize = 1 << 20;

/// The slowest search keeps every group's place for every state of the compiled pattern.
const GROUPS_MAX: usize = 32;

/// What a wide class, such as `\pL`, is charged. Folding the case of one takes milliseconds.
const WIDE_CLASS_BYTES: usize = 256 << 10;

/// How many times over a replacement of every match may read its text, unmeasured and then
/// measured. A search may read far past its match, so without a limit the time can be quadratic.
const PASSES_MAX: usize = 32;

/// A text counts as at least this long, so that a short one never reaches the limit on passes.
const SHORT_TEXT_BYTES: usize = 4096;

pub(super) fn matches(setup: &mut Setup) -> Result<Kernel, CompileError> {
    let pattern = Pattern::new(setup, setup.quoted(2), Use::Test)?;
    Ok(Kernel::new(Nulls::Strict, move |arguments, _| {
        let &[Text(text), ..] = arguments else { return NULL };
        let input = Input::new(text).earliest(true);
        Ok(Bool(pattern.regex.search_half_with(&mut pattern.caches().search, &input).is_some()))
    }))
}

pub(super) fn extract(setup: &mut Setup) -> Result<Kernel, CompileError> {
    let options = if setup.arguments.len() == 3 { setup.quoted(2) } else { setup.quoted(3) };
    let pattern = Pattern::new(setup, options, Use::Extract)?;
    if let Some(Integer(group)) = setup.literal(2) {
        pattern.group(group).map_err(CompileError::new)?;
    }
    Ok(Kernel::new(Nulls::Strict, move |arguments, _| {
        let &[Text(text), _, ref rest @ ..] = arguments else { return NULL };
        let group = if let [Integer(group), ..] = *rest { group } else { 0 };
        let group = pattern.group(group).map_err(EvalError::new)?;
        let caches = &mut *pattern.caches();
        let span = pattern.search(caches, &Input::new(text), group > 0).get_group(group);
        part(text, &text[span.map_or(0..0, |span| span.range())])
    }))
}

pub(super) fn replace(setup: &mut Setup) -> Result<Kernel, CompileError> {
    let pattern = Pattern::new(setup, setup.quoted(3), Use::Replace)?;
    pattern.last_group_in(setup.quoted(2)).map_err(CompileError::new)?;
    Ok(Kernel::new(Nulls::Strict, move |arguments, out| {
        let &[Text(text), _, Text(replacement), ..] = arguments else { return NULL };
        pattern.replace(text, replacement, out)
    }))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Test,
    Extract,
    Replace,
}

struct Pattern {
    regex: Regex,
    /// With the option `g`, the same pattern as an automaton that is stepped a byte at a time.
    stepped: Option<DFA>,
    caches: ThreadLocal<RefCell<Caches>>,
}

struct Caches {
    search: meta::Cache,
    stepped: Option<dfa::Cache>,
    groups: Captures,
    /// Has room for no groups, which lets a search skip finding them.
    whole: Captures,
}

impl Pattern {
    /// Compiles the call's second argument.
    fn new(setup: &mut Setup, options: &str, usage: Use) -> Result<Self, CompileError> {
        let written = setup.quoted(1);
        if written.len() > PATTERN_BYTES_MAX {
            return Err(CompileError::new("a regular expression is longer than 32 KiB"));
        }
        let options = syntax::Options::parse(options, usage == Use::Replace)?;
        let (source, wide_classes) = syntax::translate(written, options.is_literal);
        let cache_bytes = (128 << 10) + 64 * written.len();
        setup.charge(2 * cache_bytes + wide_classes * WIDE_CLASS_BYTES)?;

        let syntax = util::syntax::Config::new()
            .case_insensitive(options.ignores_case)
            .dot_matches_new_line(options.dot_matches_new_line);
        let parsed = util::syntax::parse_with(&source, &syntax).map_err(|error| invalid(&error))?;
        let groups = match usage {
            Use::Test => thompson::WhichCaptures::Implicit,
            _ if parsed.properties().explicit_captures_len() > GROUPS_MAX => {
                let message = format!("a regular expression has more than {GROUPS_MAX} groups");
                return Err(CompileError::new(message).with_help("`(?:...)` makes no group"));
            }
            _ => thompson::WhichCaptures::All,
        };
        let config = Regex::config()
            .nfa_size_limit(Some(COMPILED_BYTES_MAX))
            .hybrid_cache_capacity(cache_bytes)
            .which_captures(groups);
        let regex = Regex::builder().configure(config).build_from_hir(&parsed).map_err(|_| {
            CompileError::new("a regular expression compiles to more than 1 MiB")
                .with_help("use smaller counts in `{...}`, or fewer Unicode classes")
        })?;
        setup.charge(regex.memory_usage())?;
        let stepped = options.is_global.then(|| {
            let config = DFA::config().cache_capacity(cache_bytes).skip_cache_capacity_check(true);
            let nfa =
                thompson::Compiler::new().build_from_hir(&parsed).map_err(|it| invalid(&it))?;
            setup.charge(nfa.memory_usage() + cache_bytes)?;
            DFA::builder().configure(config).build_from_nfa(nfa).map_err(|it| invalid(&it))
        });
        Ok(Self { regex, stepped: stepped.transpose()?, caches: ThreadLocal::new() })
    }

    fn caches(&self) -> RefMut<'_, Caches> {
        let create = || Caches {
            search: self.regex.create_cache(),
            stepped: None,
            groups: self.regex.create_captures(),
            whole: Captures::matches(self.regex.group_info().clone()),
        };
        self.caches.get_or(|| RefCell::new(create())).borrow_mut()
    }

    fn search<'a>(&self, caches: &'a mut Caches, input: &Input, with_groups: bool) -> &'a Captures {
        let found = if with_groups { &mut caches.groups } else { &mut caches.whole };
        self.regex.search_captures_with(&mut caches.search, input, found);
        found
    }

    fn group(&self, number: i128) -> Result<usize, String> {
        let group = usize::try_from(number).ok().filter(|group| *group < self.regex.captures_len());
        group.ok_or_else(|| format!("the regular expression has no group {number}"))
    }

    /// Checks a replacement, and gives the highest group that it names, or else 0.
    fn last_group_in(&self, mut replacement: &str) -> Result<usize, String> {
        let mut last = 0;
        while let Some((_, rest)) = replacement.split_once('\\') {
            match rest.bytes().next() {
                Some(b'\\') => {}
                Some(digit @ b'0'..=b'9') => last = last.max(self.group((digit - b'0').into())?),
                _ => return Err(r"in a replacement, `\` comes before a digit or `\`".to_owned()),
            }
            replacement = &rest[1..];
        }
        Ok(last)
    }

    fn replace(&self, text: &str, replacement: &str, out: &mut String) -> Computed {
        let with_groups = self.last_group_in(replacement).map_err(EvalError::new)? > 0;
        let caches = &mut *self.caches();
        let allowance = PASSES_MAX * (text.len() + replacement.len()).max(SHORT_TEXT_BYTES);
        // Searches are first assumed to read all that is left, which needs no measuring.
        let (mut assumed_bytes, mut measured_bytes) = (0, 0);
        let (mut at, mut copied) = (0, None);
        while at <= text.len() {
            let mut end = text.len();
            assumed_bytes += end - at;
            if assumed_bytes > allowance {
                let (match_end, read_to) = self.step_through(caches, text, at);
                (end, measured_bytes) = (match_end, measured_bytes + read_to - at);
            }
            // A replacement that names only empty groups takes time, and writes nothing.
            measured_bytes += replacement.matches('\\').count();
            if measured_bytes > allowance {
                return Err(EvalError::new(format!(
                    "REGEXP_REPLACE would read its text more than {PASSES_MAX} times over"
                )));
            }
            let found = self.search(caches, &Input::new(text).range(at..end), with_groups);
            let Some(span) = found.get_match() else { break };
            // An empty match right after another match is not replaced.
            if copied != Some(span.end()) {
                out.push_str(&text[copied.unwrap_or(0)..span.start()]);
                expand(replacement, text, found, out)?;
                copied = Some(span.end());
            }
            if self.stepped.is_none() || span.end() == text.len() {
                break;
            }
            at = text.ceil_char_boundary(span.end() + usize::from(span.is_empty()));
        }
        let Some(copied) = copied else { return part(text, text) };
        out.push_str(&text[copied..]);
        WRITTEN
    }

    /// Finds a place by which the next match from `at` has ended, and how far that had to read.
    /// Both depend on the pattern and the text alone, so a replay gives the same result.
    fn step_through(&self, caches: &mut Caches, text: &str, at: usize) -> (usize, usize) {
        let stop_early = |automaton: &DFA| {
            let cache = caches.stepped.get_or_insert_with(|| automaton.create_cache());
            let input = Input::new(text).range(at..);
            let mut state = automaton.start_state_forward(cache, &input).ok()?;
            let mut match_end = None;
            for (place, &byte) in (at..).zip(&text.as_bytes()[at..]) {
                state = automaton.next_state(cache, state, byte).ok()?;
                if state.is_dead() {
                    return Some((match_end.filter(|&end| text.is_char_boundary(end))?, place));
                }
                // The automaton reports a match one byte after its end.
                match_end = if state.is_match() { Some(place) } else { match_end };
            }
            None
        };
        self.stepped.as_ref().and_then(stop_early).unwrap_or((text.len(), text.len()))
    }
}

/// Writes a checked replacement, in which `\1` stands for a group and `\\` for a backslash.
fn expand(
    mut replacement: &str,
    text: &str,
    found: &Captures,
    out: &mut String,
) -> Result<(), EvalError> {
    while let Some((plain, rest)) = replacement.split_once('\\') {
        let inserted = match rest.as_bytes()[0] {
            b'\\' => "\\",
            digit => found.get_group((digit - b'0').into()).map_or("", |span| &text[span.range()]),
        };
        out.extend([plain, inserted]);
        check_length(out)?;
        replacement = &rest[1..];
    }
    out.push_str(replacement);
    check_length(out)
}

fn invalid(error: &dyn Error) -> CompileError {
    // The earlier lines quote the translated pattern, which the user did not write.
    let text = error.to_string();
    let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
    CompileError::new(format!("invalid regular expression: {cause}"))
}
