//! One stream's decoder: takes a body, a query string or a chunk, and hands batches on.

use std::io::Read;
use std::sync::Arc;

use bidtally_expr::Nanos;
use bidtally_plan::Plan;

use crate::BodyError;
use crate::bounds::give_back;
use crate::chunks::{Chunk, Content};
use crate::csv::SignStore;
use crate::format::{self, InputFormat};
use crate::keyed::{Decoded, KeyedStep};
use crate::packed::{self, ChunkStart};
use crate::query::Parameters;
use crate::records::{Pass, Records};
use crate::reject::{Fault, Report};
use crate::text::{self, Transcoder};

/// Where and when records came in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin<'a> {
    /// What `_arrival` gives, and the clock that event times are held against.
    pub arrival: Nanos,
    /// What `_file` gives.
    pub file: Option<&'a str>,
    /// Whether to take records older than the stream's `keep`.
    pub any_age: bool,
    /// When the ledger took its first event, for a [`KeyedStep`] to see.
    pub ledger_began: Option<Nanos>,
}

/// Reads one stream's records. Each method calls `count` with batches of the accepted ones.
///
/// ```
/// use bidtally_decode::{Decoder, Origin};
/// use bidtally_plan::Plan;
///
/// let plan = Plan::from_stored("[streams.bids.fields]\nprice = 'decimal'")?;
/// let mut records = 0;
/// let report = Decoder::new(&plan, 0).body(
///     br#"{"price": 1.5} {"price": "free"}"#,
///     Origin::default(),
///     &mut |batch| records += batch.rows(0).len(),
/// )?;
/// assert_eq!(records, 1);
/// assert_eq!(report.rejects[0].reason, r#"price: expected decimal, found "free""#);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Decoder {
    pub(crate) records: Records,
    pub(crate) format: Box<dyn InputFormat>,
    /// The reader of query strings. It is made on first use, since most streams get none.
    parameters: Option<Parameters>,
    scratch: Vec<u8>,
}

impl Decoder {
    /// A decoder for one of the plan's streams, with the best instructions of this processor.
    pub fn new(plan: &Plan, stream: usize) -> Self {
        let records = Records::new(plan, stream);
        let format = (format::of(&records.stream).new)(&records.stream);
        Self { records, format, parameters: None, scratch: Vec::new() }
    }

    /// Has `step` read each record that would otherwise be accepted.
    pub fn with_step(mut self, step: impl KeyedStep) -> Self {
        self.records.step = Some(Box::new(step));
        self
    }

    /// Has each field take only the currency sign that `store` keeps for it.
    pub fn with_signs(mut self, store: Arc<dyn SignStore>) -> Self {
        self.records.signs.store = Some(store);
        self
    }

    /// Rejects as late the records that are dated before a time, whatever the stream's `keep`.
    pub fn not_before(mut self, time: Nanos) -> Self {
        self.records.time_min = time;
        self
    }

    /// Gives up vector instructions. The answers are the same.
    pub fn portable(mut self) -> Self {
        self.format.make_portable();
        self
    }

    /// Reads an inflated body. After an error, `count` has not been called.
    pub fn body(
        &mut self,
        body: &[u8],
        origin: Origin,
        count: &mut dyn FnMut(&Decoded),
    ) -> Result<Report, BodyError> {
        let (encoding, mark_len) = text::detect(body, self.records.stream.encoding)?;
        let mut input = &body[mark_len..];
        let mut transcoded = Vec::new();
        if text::needs_transcoding(encoding) {
            let bytes_max = self.records.limits.max_inflated;
            Transcoder::new(input, encoding)
                .take(bytes_max as u64 + 1)
                .read_to_end(&mut transcoded)?;
            if transcoded.len() > bytes_max {
                return Err(BodyError::TooLarge { bytes_max });
            }
            input = &transcoded;
        }
        let mut pass = Pass::new(input, 1, origin, count);
        pass.heeds_encoding = mark_len == 0 && encoding == self.records.stream.encoding;
        self.format.read_body(&mut self.records, &mut pass)?;
        Ok(self.finish(pass))
    }

    /// Reads an inflated message of a source: a [body](Self::body), or a chunk of a file that
    /// [`Chunks::body`](crate::Chunks::body) has packed.
    pub fn message(
        &mut self,
        message: &[u8],
        origin: Origin,
        count: &mut dyn FnMut(&Decoded),
    ) -> Result<Report, BodyError> {
        let Some(packed) = message.strip_prefix(packed::MAGIC) else {
            return self.body(message, origin, count);
        };
        let (text, start, content) = packed::unpack(&*self.format, &self.records.stream, packed)
            .ok_or(BodyError::Unreadable("not text"))?;
        Ok(self.read_chunk(text, start, &content, origin, count))
    }

    /// Reads a query string, less its `?`, as one record.
    pub fn query(
        &mut self,
        query: &[u8],
        origin: Origin,
        count: &mut dyn FnMut(&Decoded),
    ) -> Report {
        let mut pass = Pass::new(query, 1, origin, count);
        let parameters =
            self.parameters.get_or_insert_with(|| Parameters::new(&self.records.stream));
        parameters.read(&mut self.records, &mut pass, &mut self.scratch);
        self.finish(pass)
    }

    /// Reads a chunk of a file of this stream.
    pub fn chunk(
        &mut self,
        chunk: &Chunk,
        origin: Origin,
        count: &mut dyn FnMut(&Decoded),
    ) -> Report {
        self.read_chunk(chunk.bytes(), chunk.start, &chunk.content, origin, count)
    }

    fn read_chunk(
        &mut self,
        input: &[u8],
        start: ChunkStart,
        content: &Content,
        origin: Origin,
        count: &mut dyn FnMut(&Decoded),
    ) -> Report {
        let mut pass = Pass::new(input, start.line, origin, count);
        pass.heeds_encoding = start.heeds_encoding;
        match content {
            Content::Records(context) => self.format.read(context, &mut self.records, &mut pass),
            &Content::Oversize { bytes, next_line } => {
                let fault = Fault::Endless { bytes, next_line };
                self.records.end(&mut pass, 0..input.len(), Some(fault))
            }
        }
        self.finish(pass)
    }

    fn finish(&mut self, mut pass: Pass) -> Report {
        self.records.finish(&mut pass);
        give_back(&mut self.scratch);
        pass.report
    }
}
