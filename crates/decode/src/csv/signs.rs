//! Keeps amounts in different currencies from being added up, across the bodies of a stream.

use std::fmt::Debug;
use std::sync::Arc;

use bidtally_plan::{OnError, Stream};

/// Where the currency sign of each field is kept between bodies.
pub trait SignStore: Debug + Send + Sync {
    /// The sign that a field has for good, which is `offered` if it had none. `None` if it has
    /// none and can be given none.
    fn settle(&self, stream: &str, field: &str, offered: &str) -> Option<String>;
}

/// The signs that one decoder takes.
#[derive(Debug, Default)]
pub(crate) struct Signs {
    /// Without one, it is for the caller to compare its files.
    pub store: Option<Arc<dyn SignStore>>,
    /// The signs that the store has given, by field. It may end early.
    settled: Vec<Option<String>>,
}

impl Signs {
    pub fn allow(&mut self, stream: &Stream, field: usize, sign: &str) -> bool {
        if let Some(signs) = &stream.currency_signs {
            return signs.iter().any(|known| known == sign);
        }
        let declared = &stream.fields[field];
        let Some(store) = self.store.as_ref().filter(|_| declared.on_error != OnError::Ignore)
        else {
            return true;
        };
        self.settled.resize(self.settled.len().max(field + 1), None);
        let settled = &mut self.settled[field];
        *settled = settled.take().or_else(|| store.settle(&stream.name, &declared.name, sign));
        settled.as_deref() == Some(sign)
    }
}
