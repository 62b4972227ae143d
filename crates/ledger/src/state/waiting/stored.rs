//! The stored forms of the queues' own records.

use std::ops::Range;

use super::{Arrival, Dropped, Ends, Waiting};
use crate::records::codec::{Record, RecordDecoder, Writer};
use crate::records::key::Key;

impl Record for Waiting {
    fn put(&self, out: &mut Writer) {
        for queues in &self.wants {
            out.number(queues.events);
            out.count(queues.listed.len());
            for (name, &events) in &queues.listed {
                out.bytes(name);
                out.number(events);
            }
            out.count(queues.ready.len());
            queues.ready.iter().for_each(|name| out.bytes(name));
        }
        put_places(&self.arrivals, out);
        out.number(self.first_arrival);
        out.bytes(&self.last_turn);
        out.count(self.dropped.len());
        for Dropped { campaign, queue, places } in &self.dropped {
            out.bytes(campaign);
            out.bytes(queue.bytes());
            put_places(places, out);
        }
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        for queues in &mut self.wants {
            queues.events = from.number()?;
            for _ in 0..from.count()? {
                queues.listed.insert(from.text()?.into(), from.number()?);
            }
            for _ in 0..from.count()? {
                queues.ready.insert(from.text()?.into());
            }
        }
        if from.rest().is_empty() {
            return Some(());
        }
        (self.arrivals, self.first_arrival) = (from.number()?..from.number()?, from.number()?);
        self.last_turn = from.text()?.into();
        for _ in 0..from.count()? {
            let (campaign, queue) = (from.text()?.into(), Key::from_bytes(from.bytes()?)?);
            self.dropped.push_back(Dropped {
                campaign,
                queue,
                places: from.number()?..from.number()?,
            });
        }
        Some(())
    }
}

fn put_places(places: &Range<u64>, out: &mut Writer) {
    out.number(places.start);
    out.number(places.end);
}

impl Record for Ends {
    fn put(&self, out: &mut Writer) {
        put_places(&(self.head..self.tail), out);
        out.number(self.gaps);
        out.number(self.logged_to);
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        (self.head, self.tail) = (from.number()?, from.number()?);
        if !from.rest().is_empty() {
            (self.gaps, self.logged_to) = (from.number()?, from.number()?);
        }
        (self.head <= self.tail).then_some(())
    }
}

impl Record for Arrival {
    fn put(&self, out: &mut Writer) {
        out.bytes(self.queue.bytes());
        out.number(self.before);
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        (self.queue, self.before) = (Key::from_bytes(from.bytes()?)?, from.number()?);
        Some(())
    }
}
