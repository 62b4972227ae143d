//! Messages from a source, with the positions that they bring it to, and their form in the journal.
//!
//! ```text
//! delivery   part (the label, as JSON) | part × each message
//! part       length u32, little-endian | bytes
//! ```

use serde::{Deserialize, Serialize};

/// Messages for one stream, which are counted together or not at all.
///
/// ```
/// let mut delivery = bidtally_connector::Delivery::new(0);
/// delivery.push(br#"{"site": "news"}"#);
/// delivery.set_position("partition 3", "41");
/// assert!(!delivery.is_full());
/// ```
#[derive(Clone, Debug, Default)]
pub struct Delivery {
    /// An index into the plan's streams.
    pub stream: usize,
    /// Whose it is, and where it brings them.
    pub label: Label,
    messages: Vec<u8>,
}

/// All of a delivery but its messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Label {
    /// The source's identity.
    pub source: String,
    /// The name of the file that the messages are from, if any.
    pub file: Option<String>,
    /// In order. `None` forgets a part.
    pub positions: Vec<(String, Option<String>)>,
}

impl Delivery {
    /// A size that shares one fsync among many records, and holds up no request for long.
    pub const BYTES_USUAL: usize = 256 << 10;

    /// One with nothing in it.
    pub fn new(stream: usize) -> Self {
        Self { stream, ..Self::default() }
    }

    /// Adds a message of under 4 GiB. It is read as the body of a request with no headers is: it
    /// may be compressed and hold many records, and CSV needs its header or the stream's `columns`.
    pub fn push(&mut self, message: &[u8]) {
        put_part(&mut self.messages, message);
    }

    /// Sets what `_file` gives.
    pub fn set_file(&mut self, name: impl Into<String>) {
        self.label.file = Some(name.into());
    }

    /// Says how far one part of the source has been read, once these messages are.
    pub fn set_position(&mut self, part: impl Into<String>, position: impl Into<String>) {
        self.label.positions.push((part.into(), Some(position.into())));
    }

    /// Drops the position of a part that is gone for good.
    pub fn forget(&mut self, part: impl Into<String>) {
        self.label.positions.push((part.into(), None));
    }

    /// Whether it has neither a message nor a position.
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.label.positions.is_empty()
    }

    /// Whether it is time to deliver it.
    pub fn is_full(&self) -> bool {
        self.messages.len() >= Self::BYTES_USUAL
    }

    /// Its form in the journal.
    pub fn encode(&self) -> Vec<u8> {
        let label = serde_json::to_vec(&self.label).expect("a label is plain data");
        let mut bytes = Vec::with_capacity(4 + label.len() + self.messages.len());
        put_part(&mut bytes, &label);
        bytes.extend_from_slice(&self.messages);
        bytes
    }
}

/// The label and the messages of an encoded delivery.
pub fn decode(mut bytes: &[u8]) -> Option<(Label, impl Iterator<Item = &[u8]>)> {
    let label = serde_json::from_slice(take_part(&mut bytes)?).ok()?;
    Some((label, std::iter::from_fn(move || take_part(&mut bytes))))
}

fn put_part(out: &mut Vec<u8>, part: &[u8]) {
    let len = u32::try_from(part.len()).expect("a source bounds its messages");
    out.extend_from_slice(&len.to_le_bytes());
    out.extend_from_slice(part);
}

fn take_part<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
    bytes.split_off(..len as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let mut delivery = Delivery::new(0);
        delivery.label.source = "s".into();
        delivery.set_position("a", "1");
        delivery.forget("b");
        delivery.push(b"one");
        delivery.push(b"");
        let label = br#"{"source":"s","file":null,"positions":[["a","1"],["b",null]]}"#;
        let stored = [&[61, 0, 0, 0], &label[..], b"\x03\0\0\0one\0\0\0\0"].concat();
        assert_eq!(delivery.encode(), stored);
        let (label, messages) = decode(&stored).unwrap();
        assert_eq!(label.positions, delivery.label.positions);
        assert_eq!(messages.collect::<Vec<_>>(), [&b"one"[..], b""]);
    }
}
