//! nginx's `log_format`: the variables of a line, and the text around them.

use crate::document::suggest;

/// How each line of an access log is laid out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogFormat {
    /// The text before the first variable.
    pub start: String,
    /// At least one, in order.
    pub slots: Vec<LogSlot>,
    /// False for `escape=none`, under which a backslash or a quote in a value is only text.
    pub is_escaped: bool,
}

/// One value of a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogSlot {
    /// In lower case, with no `$`. There are several if no text parts them.
    pub variables: Vec<String>,
    /// The text that follows. Only the last slot's may be empty.
    pub end: String,
}

impl LogFormat {
    pub(crate) const COMBINED: &str = concat!(
        r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "#,
        r#""$http_referer" "$http_user_agent""#
    );

    pub(crate) fn parse(text: &str, is_escaped: bool) -> Result<Self, &'static str> {
        if text.contains(['\n', '\r']) {
            return Err("it holds a line break, but a record is one line");
        }
        let mut pieces = text.split('$');
        let start = pieces.next().unwrap_or_default().to_owned();
        let mut slots: Vec<LogSlot> = Vec::new();
        for piece in pieces {
            let (name, end) = match piece.strip_prefix('{') {
                Some(inside) => inside.split_once('}').ok_or("a `${` has no `}`")?,
                None => piece.split_at(piece.find(|c| !is_in_name(c)).unwrap_or(piece.len())),
            };
            if name.is_empty() || !name.chars().all(is_in_name) {
                return Err("a `$` is not followed by a variable's name");
            }
            let joined = slots.pop_if(|slot| slot.end.is_empty());
            let mut variables = joined.map(|slot| slot.variables).unwrap_or_default();
            variables.push(name.to_ascii_lowercase());
            slots.push(LogSlot { variables, end: end.to_owned() });
        }
        if slots.is_empty() {
            return Err("it has no variable");
        }
        Ok(Self { start, slots, is_escaped })
    }

    /// The first slot that holds this variable alone. Case does not matter, as in nginx.
    pub fn slot_of(&self, variable: &str) -> Option<usize> {
        let holds = |slot: &LogSlot| slot.variable().eq_ignore_ascii_case(variable);
        self.slots.iter().position(|slot| slot.variables.len() == 1 && holds(slot))
    }

    /// Why there is no [slot of](Self::slot_of) a variable, and what to do about it.
    pub(crate) fn explain_missing(&self, variable: &str) -> (String, String) {
        let wanted = variable.to_ascii_lowercase();
        if let Some(slot) = self.slots.iter().find(|slot| slot.variables.contains(&wanted)) {
            let message = format!("nothing in `{}` shows where `${wanted}` lies", slot.spell());
            return (message, "log it with a space or another mark on each side".into());
        }
        let help = match wanted.strip_prefix('$') {
            Some(bare) => format!("leave out the `$`, as in `path = \"{bare}\"`"),
            None => {
                let names = self.slots.iter().map(LogSlot::variable);
                suggest(&wanted, names.filter(|name| !name.is_empty()))
            }
        };
        (format!("the stream's `log_format` has no variable named `{variable}`"), help)
    }
}

impl LogSlot {
    /// Its variable, or nothing if it has several.
    pub fn variable(&self) -> &str {
        if let [only] = self.variables.as_slice() { only } else { "" }
    }

    /// As nginx's config has it.
    pub fn spell(&self) -> String {
        format!("${}", self.variables.join("$"))
    }
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}
