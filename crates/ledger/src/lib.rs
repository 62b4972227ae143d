//! Money, campaigns, holds, caps, pacing and attribution. It does no I/O and reads no clock.

mod api;
mod books;
mod event;
mod intake;
mod kept_fields;
mod max_cpm;
mod memory_store;
mod pacing;
mod placeholder;
mod price;
mod records;
pub mod routing;
mod row_values;
mod rows;
mod state;
mod store;
mod warm;

pub use api::*;
pub use books::{
    Books, CapCount, Changed, DeviceNews, Draft, Extras, Portion, Preview, Rows, Split, Steps,
    Survey, Team, Time, Touched, Watch, Workload,
};
pub use event::{Event, Kind, Price, device_id};
pub use intake::{Intake, Unfit};
pub use memory_store::MemoryStore;
pub use pacing::{Day, Pacer};
pub use placeholder::is_placeholder;
pub use records::BooksCheckpoint;
pub use records::key::MARK_KEY;
pub use row_values::RowValues;
pub use rows::{FieldWriter, Row, RowBatch};
pub use store::{Store, View, Visit, expiry_of};
pub use warm::warm;
