//! The first of many regular expressions that matches a text.
//!
//! One pass over the text finds the literal pieces that each pattern needs, and only patterns that
//! have theirs are run. Most never are, so each is compiled when it is first run. That cannot fail,
//! since its syntax and its size were checked when the set was built.

use std::sync::{Arc, OnceLock};

use aho_corasick::AhoCorasick;
use regex_automata::meta::Regex;
use regex_filtered::mapper::{self, Mapper};
use regex_filtered::model::Model;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Dot, Hir, HirKind};

/// A key that is not remembered costs a little for each pattern, even one that is not run.
const PATTERNS_MAX: usize = 50_000;
/// The most literal bytes and ranges of characters in a pattern, with its repetitions written out.
const SIZE_MAX: usize = 100_000;
const NESTING_MAX: u32 = 64;
/// The most that a thread keeps of one pattern's automaton.
const CACHE_BYTES_MAX: usize = 256 << 10;
/// Shorter pieces occur in nearly every text, and so rule nothing out.
const PIECE_BYTES_MIN: usize = 3;
/// About how much memory a pattern takes, on average.
pub(super) const USUAL_BYTES: usize = 4 << 10;

struct Pattern {
    text: Box<str>,
    compiled: OnceLock<Regex>,
}

pub(super) struct PatternSet {
    patterns: Vec<Pattern>,
    pieces: AhoCorasick,
    /// Says which patterns may match, given the pieces that a text has.
    mapper: Mapper,
}

/// A set that is built when it is first needed.
#[derive(Clone, Default)]
pub(super) struct LazySet(OnceLock<Result<Arc<PatternSet>, String>>);

impl LazySet {
    /// `patterns` are read only the first time.
    pub fn get<'a>(&self, patterns: impl Iterator<Item = &'a str>) -> Result<&PatternSet, String> {
        let set = self.0.get_or_init(|| PatternSet::new(patterns).map(Arc::new));
        set.as_deref().map_err(String::clone)
    }
}

/// Checks a pattern that would follow `earlier` others. An error goes on from the pattern's text.
pub(super) fn check(text: &str, earlier: usize) -> Result<(), String> {
    if earlier == PATTERNS_MAX {
        return Err(format!("is one too many: a lookup holds at most {PATTERNS_MAX} patterns"));
    }
    parse(text).map(drop)
}

impl PatternSet {
    fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let (mut patterns, mut mapper) = (Vec::new(), mapper::Builder::new(PIECE_BYTES_MIN));
        for text in texts {
            let hir = parse(text).map_err(|cause| format!("`{text}` {cause}"))?;
            mapper.push(Model::new(&outline(&hir)).unwrap_or_else(|_| Model::all()));
            patterns.push(Pattern { text: text.into(), compiled: OnceLock::new() });
        }
        let (mapper, pieces) = mapper.build();
        let pieces = AhoCorasick::builder().ascii_case_insensitive(true).build(pieces);
        Ok(Self { patterns, pieces: pieces.map_err(|error| error.to_string())?, mapper })
    }

    /// The place of the first pattern that matches anywhere in the text.
    pub fn first_match(&self, text: &str) -> Option<usize> {
        let found = self.pieces.find_overlapping_iter(text).map(|it| it.pattern().as_usize());
        self.mapper.atom_to_re(found).into_iter().find(|&place| self.regex(place).is_match(text))
    }

    fn regex(&self, place: usize) -> &Regex {
        let Pattern { text, compiled } = &self.patterns[place];
        compiled.get_or_init(|| {
            let hir = parse(text).expect("it was parsed when the set was built");
            let config =
                Regex::config().nfa_size_limit(None).hybrid_cache_capacity(CACHE_BYTES_MAX);
            Regex::builder().configure(config).build_from_hir(&hir).expect("its size is bounded")
        })
    }
}

fn parse(text: &str) -> Result<Hir, String> {
    let too_large = || "is too large a pattern; shorten it or its `{m,n}` repetitions".to_owned();
    if text.len() > SIZE_MAX {
        return Err(too_large());
    }
    let hir =
        ParserBuilder::new().nest_limit(NESTING_MAX).build().parse(text).map_err(|error| {
            let cause = match &error {
                regex_syntax::Error::Parse(error) => error.kind().to_string(),
                regex_syntax::Error::Translate(error) => error.kind().to_string(),
                other => other.to_string(),
            };
            format!("is not a regular expression: {cause}")
        })?;
    if size(&hir) > SIZE_MAX { Err(too_large()) } else { Ok(hir) }
}

fn size(hir: &Hir) -> usize {
    let inner = hir.kind().subs().iter().map(size).fold(1, usize::saturating_add);
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Unicode(class)) => 1 + class.ranges().len(),
        HirKind::Class(Class::Bytes(class)) => 1 + class.ranges().len(),
        HirKind::Repetition(it) => inner.saturating_mul(it.max.unwrap_or(it.min).max(1) as usize),
        _ => inner,
    }
}

/// What a pattern's pieces are taken from. [`Model`] would spell out every text that a repetition
/// or a class can match, so those become a gap, which it takes to be any text.
fn outline(hir: &Hir) -> Hir {
    let gap = || Hir::dot(Dot::AnyChar);
    let inner = || hir.kind().subs().iter().map(outline).collect();
    match hir.kind() {
        HirKind::Class(class) if choices(class) > 4 => gap(),
        HirKind::Repetition(it) if it.min == 0 => gap(),
        HirKind::Repetition(it) => Hir::concat(vec![gap(), outline(&it.sub), gap()]),
        HirKind::Capture(it) => outline(&it.sub),
        HirKind::Concat(_) => Hir::concat(inner()),
        HirKind::Alternation(_) => Hir::alternation(inner()),
        _ => hir.clone(),
    }
}

fn choices(class: &Class) -> usize {
    match class {
        Class::Unicode(class) => class.iter().map(|range| range.len()).sum(),
        Class::Bytes(class) => class.iter().map(|range| range.len()).sum(),
    }
}

/// Whether [`Model`] must not see a pattern whole, as it does in `ua_parser`. It counts the texts
/// of `\d{64}` in a word that overflows, and then tries to list them all.
pub(super) fn overflows_model(text: &str) -> bool {
    fn has_long_run(hir: &Hir) -> bool {
        let is_counted = |sub: &Hir| match sub.kind() {
            HirKind::Class(class) => choices(class) <= 10,
            kind => !matches!(kind, HirKind::Literal(_)),
        };
        matches!(hir.kind(), HirKind::Repetition(it) if it.min >= 16 && is_counted(&it.sub))
            || hir.kind().subs().iter().any(has_long_run)
    }
    let has_two_digits = |count: &str| count.bytes().take_while(u8::is_ascii_digit).count() > 1;
    text.split('{').skip(1).any(has_two_digits)
        && regex_syntax::parse(&text.replace(r"\d", "[0-9]")).is_ok_and(|hir| has_long_run(&hir))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_never_rule_out_a_pattern_that_matches() {
        let parts = [
            "bot",
            "Bot",
            "abc",
            "é€",
            "[bB]ot",
            "(?i:boté)",
            "(abc|bot)",
            "(abc|)",
            "(bot)+",
            "a*",
            "(abc){2}",
            "[0-9]{2,64}",
            "^",
            "$",
            r"\b",
            ".",
            "|",
            r"(|[^\s\S])+",
            "(?i:k)",
        ];
        let words = ["bot", "Bot", "BOTÉ", "abc", "é€", "a", " ", "12", "\u{212a}"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut join = |from: &[&str], least, most| -> String {
            (0..random.usize(least..most)).map(|_| from[random.usize(..from.len())]).collect()
        };
        let mut matches = 0;
        for _ in 0..60 {
            let texts: Vec<_> = (0..6).map(|_| join(&parts, 2, 5)).collect();
            let set = PatternSet::new(texts.iter().map(String::as_str)).unwrap();
            for text in (0..40).map(|_| join(&words, 0, 8)) {
                let first = (0..texts.len()).find(|&place| set.regex(place).is_match(&text));
                assert_eq!(set.first_match(&text), first, "{texts:?} on {text}");
                matches += usize::from(first.is_some());
            }
        }
        assert!((200..2200).contains(&matches), "{matches}");
    }

    #[test]
    fn a_pattern_that_could_not_be_compiled_is_refused() {
        assert!(check("((a{100}){100}){100}", 0).unwrap_err().contains("too large"));
        assert!(check("a(?!b)", 0).unwrap_err().contains("look-around"));
        assert!(check("a", PATTERNS_MAX).unwrap_err().contains("at most 50000"));
        assert!(overflows_model(r"a\d{64}") && !overflows_model(r"[0-9a-f]{32}.{0,200}"));
    }
}
