//! One stream's decoder: takes a body, a query string or a chunk, and hands batches on.

use std::fmt::Debug;
use std::io::Read;
use std::sync::Arc;

use bidtally_expr::{Batch, Nanos};
use bidtally_plan::{Format, Plan};

use crate::BodyError;
use crate::access_log::AccessLog;
use crate::bounds::give_back;
use crate::chunks::{Chunk, Content};
use crate::csv::{self, Dialect, SignStore, Totals};
use crate::json::{Framing, Json, Kernel};
use crate::packed::{self, Part};
use crate::query::Parameters;
use crate::records::{Pass, Records};
use crate::reject::{Cause, Fault, Report};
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
    /// When the ledger took its first event, for a [`Check`] to see.
    pub ledger_began: Option<Nanos>,
}

/// A further condition on a stream's records.
pub trait Check: Debug + Send + Sync {
    /// Why the batch's `record` is rejected, if it is. The reason must be safe to print.
    /// A record that passes is accepted, and only then may it add to [`Batch::attached`].
    fn check(
        &self,
        batch: &mut Batch,
        record: usize,
        origin: &Origin,
    ) -> Result<(), (Cause, String)>;

    /// Whether text that is no number stands for NULL in the stream's field of this index.
    fn means_null(&self, _field: usize, _text: &str) -> bool {
        false
    }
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
    records: Records,
    json: Json,
    access_log: Option<AccessLog>,
    /// Made for the first query string, which most streams never get.
    parameters: Option<Parameters>,
    scratch: Vec<u8>,
    /// Whether rows of totals are left out of a CSV body. In a lookup, `Total` is only a key.
    pub(crate) seeks_totals: bool,
}

impl Decoder {
    /// A decoder for one of the plan's streams, with the best instructions of this processor.
    pub fn new(plan: &Plan, stream: usize) -> Self {
        let json = Json::new(&plan.streams[stream]);
        let access_log = AccessLog::new(&plan.streams[stream]);
        let records = Records::new(plan, stream);
        Self {
            records,
            json,
            access_log,
            parameters: None,
            scratch: Vec::new(),
            seeks_totals: true,
        }
    }

    /// Has `check` judge each record that would otherwise be accepted.
    pub fn checked_by(mut self, check: Arc<dyn Check>) -> Self {
        self.records.check = Some(check);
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
        self.json.kernel = Kernel::Portable;
        self
    }

    /// Reads an inflated body. After an error, `count` has not been called.
    pub fn body(
        &mut self,
        body: &[u8],
        origin: Origin,
        count: &mut dyn FnMut(&Batch),
    ) -> Result<Report, BodyError> {
        if let Some(packed) = body.strip_prefix(packed::MAGIC) {
            let part = Part::unpack(&self.records.stream, packed);
            return Ok(self.part(part.ok_or(BodyError::Unreadable("not text"))?, origin, count));
        }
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
        match self.records.stream.format {
            Format::Json => self.json.read([Framing::Outside; 2], &mut self.records, &mut pass),
            Format::AccessLog => self.read_lines(&mut pass),
            Format::Csv => {
                if let Some((dialect, start)) = Dialect::detect(&self.records.stream, input)? {
                    let text = if self.seeks_totals { &input[start..] } else { &[] };
                    let labelled = Totals::in_body(&self.records.stream, &dialect, text);
                    csv::read(&dialect, start, &labelled, &mut self.records, &mut pass);
                }
            }
        }
        Ok(self.finish(pass))
    }

    /// Reads a query string, less its `?`, as one record.
    pub fn query(&mut self, query: &[u8], origin: Origin, count: &mut dyn FnMut(&Batch)) -> Report {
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
        count: &mut dyn FnMut(&Batch),
    ) -> Report {
        self.part(Part::of(chunk, 0), origin, count)
    }

    fn part(&mut self, part: Part, origin: Origin, count: &mut dyn FnMut(&Batch)) -> Report {
        let input = part.text;
        let mut pass = Pass::new(input, part.first_line, origin, count);
        pass.heeds_encoding = part.heeds_encoding;
        match &part.content {
            Content::Json(framing) => self.json.read(*framing, &mut self.records, &mut pass),
            Content::Csv(dialect, labelled) => {
                csv::read(dialect, 0, labelled, &mut self.records, &mut pass);
            }
            Content::Lines => self.read_lines(&mut pass),
            &Content::Oversize { bytes, next_line } => {
                let fault = Fault::Endless { bytes, next_line };
                self.records.end(&mut pass, 0..input.len(), Some(fault))
            }
        }
        self.finish(pass)
    }

    fn read_lines(&mut self, pass: &mut Pass) {
        let log = self.access_log.as_ref().expect("only an access log is read as lines");
        log.read(&mut self.records, pass, &mut self.scratch);
    }

    fn finish(&mut self, mut pass: Pass) -> Report {
        self.records.finish(&mut pass);
        give_back(&mut self.scratch);
        pass.report
    }
}
