//! A lookup's file to its table. CSV is read as a stream's would be, but one bad row spoils it.

mod rules;

use std::any::Any;
use std::sync::Arc;

use bidtally_expr::{Batch, Database, LookupKind, LookupTable, RowError};
use bidtally_plan::{Field, LookupFile, Plan};

use crate::csv::Csv;
use crate::{BodyError, Cause, Decoder, KeyedStep, Origin, csv, excerpt, text};

/// Takes each row as the decoder judges it, so that a refusal gets the row's line.
struct Filler {
    fields: Vec<Field>,
    key: usize,
    table: LookupTable,
}

impl KeyedStep for Filler {
    fn read(&mut self, batch: &Batch, record: usize, _: &Origin) -> Result<(), (Cause, String)> {
        let values: Vec<_> = self.fields.iter().map(|it| batch.get(&it.column, record)).collect();
        let Err(error) = self.table.add(&values) else { return Ok(()) };
        let key = excerpt(values[self.key].to_string().as_bytes());
        let reason = match error {
            RowError::EmptyKey => format!("the key `{}` is empty", self.fields[self.key].name),
            RowError::BadKey(cause) => format!("the key \"{key}\" {cause}"),
            RowError::Conflict(column) => format!(
                "an earlier row has the key \"{key}\" too, with another `{}`",
                self.fields[column].name
            ),
            RowError::Full => {
                format!("a lookup holds at most {} rows and 1 GiB of text", LookupTable::ROWS_MAX)
            }
        };
        Err((Cause::Type, reason))
    }

    /// The table is kept to the end of the file.
    fn end_batch(&mut self) {}
}

/// Reads the whole of a lookup's file. An error names the file, and the first line at fault.
pub fn read_lookup(file: &LookupFile, bytes: Vec<u8>) -> Result<LookupTable, String> {
    let path = file.path.display();
    if bytes.len() > file.bytes_max() {
        return Err(too_large(file));
    }
    match (file.kind(), &file.reader) {
        (LookupKind::Exact(key) | LookupKind::Cidr(key) | LookupKind::Regex(key), Some(reader)) => {
            read_csv(file, reader, key, &bytes)
        }
        (LookupKind::Mmdb, _) if bytes.starts_with(b"\x1f\x8b\x08") => {
            Err(format!("{path}: the data is compressed; unpack it"))
        }
        (LookupKind::Mmdb, _) => Database::new(bytes)
            .and_then(|database| file.empty_table().with_database(Arc::new(database)))
            .map_err(|cause| format!("{path}: {cause}")),
        _ => rules::read(file, &bytes),
    }
}

fn too_large(file: &LookupFile) -> String {
    let (path, size) = (file.path.display(), file.bytes_max() >> 20);
    format!("{path}: a lookup's file may have at most {size} MiB")
}

fn read_csv(
    file: &LookupFile,
    reader: &Plan,
    key: usize,
    bytes: &[u8],
) -> Result<LookupTable, String> {
    let (path, stream) = (file.path.display(), &reader.streams[0]);
    let fields = stream.declared_fields().to_vec();
    let mut decoder =
        Decoder::new(reader, 0).with_step(Filler { fields, key, table: file.empty_table() });
    decoder.format = Box::new(Csv::for_lookup());
    let read = decoder.body(bytes, Origin::default(), &mut |_| {});
    let report = read.map_err(|error| match error {
        BodyError::TooLarge { .. } => too_large(file),
        error => format!("{path}: {}", reworded(&error.to_string())),
    })?;
    if let Some(first) = report.rejects.first() {
        let others = match report.counts.rejected() {
            1 => String::new(),
            rows => format!(" ({rows} rows are at fault)"),
        };
        return Err(format!("{path}, line {}: {}{others}", first.line, reworded(&first.reason)));
    }
    // A file that is being written over is empty for a moment, which must not empty the table.
    let is_blank = |byte: &u8| byte.is_ascii_whitespace() || *byte == 0;
    let mark_len = text::detect(bytes, stream.encoding).map_or(0, |(_, len)| len);
    if bytes[mark_len..].iter().all(is_blank) {
        return Err(format!("{path}: the file is empty, and a lookup needs a header row"));
    }
    let filler =
        decoder.records.step.and_then(|step| (step as Box<dyn Any>).downcast::<Filler>().ok());
    Ok(filler.expect("the decoder was given this step").table)
}

/// The decoder's advice is written for streams.
fn reworded(reason: &str) -> String {
    reason
        .replace("set the stream's", "set the lookup's")
        .replace(csv::NO_HEADER_HELP, "add it to the header row, or correct `columns`")
        .replace(text::STILL_COMPRESSED, "compressed; unpack it")
}

#[cfg(test)]
mod tests {
    use bidtally_plan::Config;

    use super::*;

    const CONFIG: &str = "
        lookups.ads = { path = 'ads.csv', key = 'ad', columns = { ad = 'string', bid = 'decimal' } }
        streams.a.fields = { ad = 'string' }";

    fn read(bytes: &[u8]) -> Result<Vec<u8>, String> {
        let mut load = |file: &LookupFile| read_lookup(file, bytes.into());
        let config = Config::parse_with(CONFIG, "a.toml".as_ref(), &|_| None, &mut load);
        Ok(config.map_err(|error| error.message().to_owned())?.plan.lookups[0]
            .table
            .to_bytes()
            .into())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let plain = "ad,bid\né,1.5\nb,\n";
        let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            "\u{feff}ad,bid\r\né,1.5\r\nb,",
            " Bid ;note;AD\n1,5;x;é\n\n;y;\"b\"\n",
            "Ads of May\nad\tbid\né\t1.5\nb\t\né\t1.50\n",
        ];
        let expected = read(plain.as_bytes()).unwrap();
        assert_eq!(expected.len(), 7 + 17 + 6 + 1);
        for bytes in texts.map(Vec::from).into_iter().chain([utf16]) {
            assert_eq!(read(&bytes).as_ref(), Ok(&expected), "{bytes:?}");
        }
        assert_eq!(read(b"ad,bid\n"), Ok(Vec::new()));
    }

    #[test]
    fn a_column_that_is_in_use_is_not_offered_for_a_missing_one() {
        let error = read(b"bid,note\n1,x\n").unwrap_err();
        assert!(error.contains("no column `ad`") && !error.contains("did you mean"), "{error}");
        let mut load = |file: &LookupFile| read_lookup(file, b"k,vv\na,1\n".into());
        let text = "lookups.a = { path = 'a', key = 'k', columns = { k = 'int', v = 'int' } }
                    streams.a.fields = { k = 'int' }";
        let error = Config::parse_with(text, "a.toml".as_ref(), &|_| None, &mut load).err();
        assert!(error.unwrap().message().contains("did you mean `vv`?"));
    }

    #[test]
    fn a_fault_names_the_file_and_the_line() {
        let cases: [(&[u8], &str); 11] = [
            (b"ad,bid\na,1\n\na,2\n", ", line 4: an earlier row has the key \"a\" too, with anoth"),
            (b"ad,bid\n,1\n ,2\n", ", line 2: the key `ad` is empty (2 rows are at fault)"),
            (b"ad,bid\na,free\n", ", line 2: bid: expected decimal, found \"free\""),
            (b"ad,bid\na,1\nb\n", ", line 3: expected 2 columns, found 1"),
            (b"ad,bid\n\xe9,1\n", "set the lookup's `encoding`"),
            (b"ad,bids\na,1\n", ": the header has no column `bid` (it has: ad, bids); did you"),
            (b"first,1\nsecond,2\n", "add it to the header row, or correct `columns`"),
            (b"", ": the file is empty"),
            (b"\xff\xfe\n\0", ": the file is empty"),
            (b"\x1f\x8b\x08\0", ": the data is compressed; unpack it"),
            (&vec![0; LookupFile::BYTES_MAX + 1], ": a lookup's file may have at most 256 MiB"),
        ];
        for (bytes, cause) in cases {
            let error = read(bytes).unwrap_err();
            assert!(error.starts_with("ads.csv") && error.contains(cause), "{error}");
        }
    }
}
