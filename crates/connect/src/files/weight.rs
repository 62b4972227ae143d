//! How much a folder or a bucket holds of a window that a run would replace.
//!
//! Manifests say how many events they have. For one that does not, its data file is added up.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use bidtally_connector::{SinkError, Weight};
use flate2::read::GzDecoder;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

use super::encode::WINDOW_COLUMN;
use super::encoding::Hashing;
use super::failed;
use super::manifest::Manifest;
use super::marker::parts_in_use;
use super::owner::{Claims, claims_on};
use super::parts::Window;

impl Window<'_> {
    /// See [`Sink::weigh`](bidtally_connector::Sink::weigh).
    pub fn weigh(&self, claims: &mut Claims) -> Result<Weight, SinkError> {
        let (names, marker) = (self.names(0), self.marker()?.map(|(marker, _)| marker));
        let first =
            claims.latest(self.files, self.target, 0, &names, claims_on(self.files, &names)?)?;
        let parts = parts_in_use(marker.as_ref(), first.as_ref());
        let mut manifests = Vec::from_iter(first.map(|it| it.origin.map_or(it.manifest, |it| *it)));
        for index in 1..parts {
            manifests.extend(self.latest_claim(index)?.map(|claim| claim.manifest));
        }
        if let Some(events) = manifests.iter().map(|it| it.events).collect::<Option<Vec<_>>>() {
            return Ok(Weight::Events(events.into_iter().fold(0, u64::saturating_add)));
        }
        let is_unnamed_file = |it: &Manifest| it.writer.is_empty() && it.file.is_some();
        let can_tell = Weight::gauge(self.target.rollup).is_some();
        // What cannot be read as a manifest has no writer, and may stand for any number of rows.
        manifests.retain(|manifest| manifest.file.is_some() || manifest.writer.is_empty());
        let sums = manifests.iter().map(|manifest| self.gauge(manifest));
        Ok(match sums.sum::<Result<Option<f64>, _>>()? {
            _ if manifests.is_empty() => Weight::Events(0),
            Some(sum) => Weight::Gauged(sum),
            None if can_tell && manifests.iter().all(is_unnamed_file) => Weight::Foreign,
            None => Weight::Unknown,
        })
    }

    /// `None` if the data file has gone or changed, or lacks the column.
    fn gauge(&self, manifest: &Manifest) -> Result<Option<f64>, SinkError> {
        let rollup = self.target.rollup;
        let column = Weight::gauge(rollup).map(|index| &rollup.measures[index].name);
        let stays_inside = |name: &&String| name.split('/').all(|it| !matches!(it, "" | ".."));
        let Some((name, column)) = manifest.file.as_ref().filter(stays_inside).zip(column) else {
            return Ok(None);
        };
        let copy = || {
            let mut file = tempfile::tempfile()?;
            let mut out = Hashing::new(&mut file);
            let is_there = self.files.copy(name, &mut out)?;
            let is_intact =
                is_there && manifest.sha256.as_ref().is_none_or(|it| *it == out.sha256());
            file.rewind().map(|()| is_intact.then_some(file))
        };
        let file = copy().map_err(failed("read", &self.files.show(name)))?;
        Ok(file.and_then(|file| sum_column(file, column)))
    }
}

/// The sink's format may have changed since the file was written, so its first bytes decide.
fn sum_column(mut file: File, column: &str) -> Option<f64> {
    let mut magic = [0; 4];
    file.read_exact(&mut magic).and_then(|()| file.rewind()).ok()?;
    let text: Box<dyn Read> = match magic {
        [b'P', b'A', b'R', b'1'] => return sum_parquet(file, column),
        [0x1f, 0x8b, ..] => Box::new(GzDecoder::new(file)),
        [0x28, 0xb5, 0x2f, 0xfd] => Box::new(zstd::Decoder::new(file).ok()?),
        _ => Box::new(file),
    };
    let (mut text, mut start) = (BufReader::new(text), [0; WINDOW_COLUMN.len() + 1]);
    text.read_exact(&mut start).ok()?;
    let text = start.as_slice().chain(text);
    match start {
        [b'{', ..] => text.lines().map(|line| ndjson_cell(line, column)).sum(),
        [.., delimiter] => {
            let mut rows = csv::ReaderBuilder::new().delimiter(delimiter).from_reader(text);
            let index = rows.headers().ok()?.iter().position(|name| name == column)?;
            rows.records().map(|row| magnitude(row.ok()?.get(index)?)).sum()
        }
    }
}

fn ndjson_cell(line: io::Result<String>, column: &str) -> Option<f64> {
    match serde_json::from_str::<serde_json::Value>(&line.ok()?).ok()?.get(column)? {
        serde_json::Value::String(text) => magnitude(text),
        cell => Some(cell.as_f64().unwrap_or(0.0)),
    }
}

fn sum_parquet(file: File, column: &str) -> Option<f64> {
    let cell = |row: parquet::record::Row| match row.get_column_iter().find(|it| it.0 == column)?.1
    {
        Field::Null => Some(0.0),
        number => magnitude(&number.to_string()),
    };
    SerializedFileReader::new(file).ok()?.get_row_iter(None).ok()?.map(|row| cell(row.ok()?)).sum()
}

/// An empty cell is NULL, which adds nothing.
fn magnitude(text: &str) -> Option<f64> {
    if text.is_empty() { Some(0.0) } else { text.parse().ok().map(f64::abs) }
}
