//! Errors that quote the faulty line, with a caret and without its secrets.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::{Source, Span, secrets};

pub(super) const MASK: &str = "***";

/// A fault in a config. It displays as the file, the line, a caret and any suggestion.
///
/// The text starts with `error: `. It quotes one line only, and never a secret.
#[derive(Clone)]
pub struct ConfigError(Box<Details>);

#[derive(Clone)]
struct Details {
    message: String,
    help: Option<String>,
    path: String,
    line_number: usize,
    line: String,
    caret: Span,
}

impl ConfigError {
    /// Adds a suggestion.
    #[must_use]
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Adds words to the end of the message.
    pub(crate) fn with_ending(mut self, ending: &str) -> Self {
        self.0.message += ending;
        self
    }

    /// What is wrong, with no snippet.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The suggestion, if there is one.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// The faulty line's number, from 1.
    pub fn line(&self) -> usize {
        self.0.line_number
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = &*self.0;
        let snippet = Snippet::source(&details.line)
            .path(&details.path)
            .line_start(details.line_number)
            .annotation(AnnotationKind::Primary.span(details.caret.clone()));
        let report = Level::ERROR
            .primary_title(&details.message)
            .element(snippet)
            .elements(details.help.iter().map(|help| Level::HELP.message(help)));
        out.write_str(&Renderer::plain().render(&[report]))
    }
}

impl fmt::Debug for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl std::error::Error for ConfigError {}

impl Source {
    pub(super) fn error(&self, span: Span, message: &str) -> ConfigError {
        self.error_hiding(span, message, None)
    }

    pub(super) fn error_hiding(
        &self,
        span: Span,
        message: &str,
        more: Option<Span>,
    ) -> ConfigError {
        let whole = secrets::line_at(&self.text, span.start);
        let is_hidden = |at: usize| self.hidden.iter().chain(&more).any(|span| span.contains(&at));
        let mut line = String::new();
        let mut caret = 0..0;
        let mut was_hidden = false;
        let mut follows_secret = false;
        for (at, next) in self.text[whole.clone()].char_indices() {
            let at = whole.start + at;
            // Comments are where old secrets are left.
            if next == '#' && !is_hidden(at) && (follows_secret || at >= span.end) {
                break;
            }
            match (is_hidden(at), was_hidden) {
                (true, true) => {}
                (true, false) => line += MASK,
                (false, _) => line.push(next),
            }
            was_hidden = is_hidden(at);
            follows_secret |= was_hidden;
            if at < span.start {
                caret.start = line.len() - if was_hidden { MASK.len() } else { 0 };
            }
            if at < span.end {
                caret.end = line.len();
            }
        }
        ConfigError(Box::new(Details {
            message: message.to_owned(),
            help: None,
            path: self.path.display().to_string(),
            line_number: self.text[..whole.start].matches('\n').count() + 1,
            line,
            caret,
        }))
    }
}

/// Names the known word that is near `word`, or else lists them.
pub(crate) fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED_MAX: usize = 24;
    let known: Vec<_> = known.into_iter().collect();
    if let Some(near) = bidtally_expr::nearest(word, known.iter().copied()) {
        return format!("did you mean `{near}`?");
    }
    let listed: Vec<_> = known.iter().take(LISTED_MAX).map(|name| format!("`{name}`")).collect();
    match known.len() {
        0 => "there are none to choose from".into(),
        1 => format!("expected {}", listed[0]),
        2..=LISTED_MAX => format!("expected one of {}", listed.join(", ")),
        count => format!("expected one of {} and {} more", listed.join(", "), count - LISTED_MAX),
    }
}
