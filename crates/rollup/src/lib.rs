//! Tables, measures, segments and merging.
//!
//! A worker counts batches into [`Tables`]. A cut sorts them into a [`segment`], with a
//! [`Section`] for each rollup and window. [`merge`] joins sections into one, and [`Totals`] reads
//! the final rows from any number of them. How the input was split never changes those rows.
//!
//! ```
//! use std::{path::Path, sync::Arc};
//!
//! use bidtally_expr::{Batch, Value};
//! use bidtally_plan::Config;
//! use bidtally_rollup::{SegmentWriter, Tables, Total, Totals};
//!
//! let config = r#"
//!     streams.views.fields = { site = "string" }
//!     rollups.by_site = { stream = "views", keys = ["site"] }
//! "#;
//! let plan = Arc::new(Config::parse(config, Path::new("bidtally.toml"), &|_| None)?.plan);
//!
//! let views = &plan.streams[0];
//! let mut batch = Batch::new(&views.layout);
//! for site in ["sport", "news", "news"] {
//!     let record = batch.push_row(0, 0);
//!     batch.set(&views.fields[0].column, record, Value::String(site));
//! }
//! let mut tables = Tables::new(plan.clone(), 7);
//! tables.count(0, &batch);
//!
//! let mut writer = SegmentWriter::new(Vec::new());
//! tables.take().write(&mut writer)?;
//! let (segment, sections) = writer.finish()?;
//!
//! let section = &segment[sections[0].offset as usize..][..sections[0].len as usize];
//! let mut totals = Totals::new(&plan.rollups[0], vec![Box::new(section)]);
//! let row = totals.next_row()?.ok_or("no rows")?;
//! assert!(row.keys().eq([Value::String("news")]));
//! assert!(row.measures().eq([Total::Count(2)]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bytes;
mod key;
mod merging;
mod quantiles;
pub mod query;
pub mod segment;
pub mod sketch;
mod sum;
mod tables;
mod text;

pub use bytes::{put_varint, put_wide_varint, take_varint, take_wide_varint};
pub use merging::{Emit, Row, Splitter, Total, Totals, merge, merge_steps};
pub use segment::{Section, SectionReader, SectionWriter, SegmentWriter, read_index};
pub use tables::Tables;
pub use tables::prefetch::{prefetch, prefetch_at};
pub use text::{Csv, WINDOW_COLUMN, put_json};

#[cfg(test)]
mod tests;
