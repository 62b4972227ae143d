//! Forgetting a device.

use std::io;

use bidtally_expr::Nanos;

use super::Books;
use super::attribution::pending_key;
use super::posting::Scratch;
use crate::device_id;
use crate::records::key::DEVICE_PREFIX_LEN;

impl Books {
    pub(super) fn forget_device(
        &mut self,
        now: Nanos,
        id: &str,
        scratch: &mut Scratch,
    ) -> io::Result<()> {
        let record = &mut scratch.other_device;
        let mut uuid = [0; 36];
        let id = device_id(id, &mut uuid);
        let Some(device) = self.hasher.device(id) else { return Ok(()) };
        if self.extras.device_news {
            self.tell(now, id, None);
        }
        let mut keys = self.records.stored_keys(device, DEVICE_PREFIX_LEN)?;
        // The changes are in no order, so each owner is asked for.
        let in_campaigns = (0..self.campaigns.len()).map(|number| device.in_campaign(number));
        let in_accounts = (0..self.accounts.len()).map(|number| device.in_account(number));
        keys.extend(in_campaigns.chain(in_accounts).filter(|&key| self.records.is_changed(key)));
        for key in keys {
            self.records.load(key, record)?;
            for pointer in &record.trail.pending {
                self.records.remove(pending_key(pointer.serial));
            }
            self.records.remove(key);
        }
        Ok(())
    }
}
