//! Feeds one sink its outboxes, a batch at a time.

use bidtally_connector::{DeviceRow, SinkError};
use bidtally_expr::{Nanos, format_time};
use bidtally_state::Error;
use bidtally_state::manifest::{Cursor, Queue};
use bidtally_state::outbox::{EventWriter, FileRows, Rows, take_device};
use bidtally_state::window_store::{Scope, WindowStore};

use super::{Failure, Publisher};

/// The most stored bytes of device rows in a batch. In memory they take about three times as much.
const DEVICE_BYTES_MAX: usize = 512 << 10;

/// What the log and the status say of a sink that has lost at most so many booked events.
pub fn describe_loss(sink: &str, rows: u64) -> String {
    format!(
        "it has lost booked events, up to {rows} of them, which are not kept and so cannot be \
         written again; restore them, and then run `bidtally resend {sink} --accept-loss`"
    )
}

impl Publisher {
    /// Sends one batch if it is due, or with any other scope than a timely one, all that is there.
    /// Says whether it sent any, or why it failed. The only error is [`Error::Fatal`].
    pub fn pass_queue(
        &mut self,
        window_store: &WindowStore,
        queue: Queue,
        scope: Scope,
        now: Nanos,
    ) -> Result<Result<bool, String>, Error> {
        let mut goal = None;
        while let Some((cursor, end)) = window_store.batch_due(self.index, queue, scope, now) {
            // Rows that come meanwhile must not keep a flush from ending.
            if goal.is_some_and(|goal| scope == Scope::Timely || cursor.next >= goal) {
                break;
            }
            goal.get_or_insert(end);
            let sent = match queue {
                Queue::Events | Queue::Rows(_) => self.send_events(window_store, cursor, end),
                Queue::Devices => self.send_devices(window_store, cursor, end, now),
                Queue::Forward | Queue::Keyed => break,
            };
            if let Err(failure) = sent {
                return Ok(Err(format!("{}: {}", queue.name(), failure.unless_fatal()?)));
            }
        }
        Ok(Ok(goal.is_some()))
    }

    fn send_events(
        &mut self,
        window_store: &WindowStore,
        cursor: Cursor,
        end: u64,
    ) -> Result<(), Failure> {
        let (wants, queue) = (self.sink.wants, window_store.events_queue(self.index));
        let events = EventWriter::new(
            window_store.plan(),
            wants.stream,
            wants.batching.rows,
            self.batch_bytes_max,
        );
        let (rows, batch) = match cursor.batch {
            Some(batch) => {
                (self.read(window_store, queue, cursor.next..batch.end, |_| false)?.0, batch)
            }
            None => {
                let is_full = |rows: &Rows| events.is_full(rows);
                let (rows, end) = self.read(window_store, queue, cursor.next..end, is_full)?;
                (rows, window_store.claim(self.index, queue, end)?)
            }
        };
        window_store.await_saved().map_err(SinkError::Failed)?;
        events.write(&mut *self.sink.sink, window_store.writer(), batch.number, &rows)?;
        // A look before the write would miss a loss between the two, which the new mark then hides.
        self.check_events(window_store)?;
        match EventWriter::mark(window_store.writer(), batch.number, &rows) {
            Some(mark) => window_store.pass_events(self.index, batch.end, mark, rows.len() as u64),
            None => window_store.pass_rows(self.index, queue, batch.end),
        }?;
        Ok(())
    }

    /// Looks whether the sink still has the booked events that it took, and reports it if not.
    pub fn check_events(&mut self, window_store: &WindowStore) -> Result<(), Failure> {
        let holding = window_store.holding(self.index);
        let Some(mark) = &holding.mark else { return Ok(()) };
        if self.sink.sink.has_events(mark)? {
            return Ok(());
        }
        window_store.note_lost_events(self.index)?;
        let (name, last) = (&self.sink.name, format_time(mark.booked_at));
        let loss = describe_loss(name, holding.rows);
        tracing::error!("sink {name}: {loss}. Its last batch before that was booked at {last}");
        Ok(())
    }

    /// Each row has its revision, so a batch need not be the same when it is sent again.
    fn send_devices(
        &mut self,
        window_store: &WindowStore,
        cursor: Cursor,
        end: u64,
        now: Nanos,
    ) -> Result<(), Failure> {
        let rows_max = self.sink.wants.batching.rows;
        let is_full =
            |rows: &Rows| rows.len() as u64 >= rows_max || rows.bytes() > DEVICE_BYTES_MAX;
        let (stored, end) = self.read(window_store, Queue::Devices, cursor.next..end, is_full)?;
        let rows = stored.iter().map(take_device).collect::<Option<Vec<DeviceRow>>>();
        let mut rows = rows.ok_or_else(|| SinkError::Failed("a stored row is malformed".into()))?;
        window_store.await_saved().map_err(SinkError::Failed)?;
        // A clock that leaps ahead must not drop what still counts.
        let surely_past = now.min(window_store.trusted());
        rows.retain(|row| row.count.as_ref().is_none_or(|count| count.expires > surely_past));
        if !rows.is_empty() {
            self.sink.sink.write_devices(&rows)?;
        }
        Ok(window_store.pass_rows(self.index, Queue::Devices, end)?)
    }

    /// Reads a range of rows until it has enough, and returns them with the number after the last.
    fn read(
        &mut self,
        window_store: &WindowStore,
        queue: Queue,
        range: std::ops::Range<u64>,
        is_full: impl Fn(&Rows) -> bool,
    ) -> Result<(Rows, u64), Error> {
        let (files, mut next, mut rows) =
            (window_store.outbox_files(), range.start, Rows::default());
        let mut open = self.open_files.remove(&queue).filter(|open| open.next == next);
        while next < range.end && (rows.is_empty() || !is_full(&rows)) {
            let mut file = match open.take() {
                Some(file) => file,
                None => match window_store.outbox_file_from(queue, next) {
                    Some(file) if file.first < range.end => {
                        FileRows::open(files, queue, file, next)?
                    }
                    // A repair has dropped the rest.
                    _ => return Ok((rows, range.end)),
                },
            };
            let row = file.next_row(files)?;
            rows.push(|out| out.extend_from_slice(row));
            next = file.next;
            open = Some(file).filter(|open| open.next < open.file.end());
        }
        self.open_files.extend(open.map(|open| (queue, open)));
        Ok((rows, next))
    }
}
