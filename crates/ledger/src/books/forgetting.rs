//! Forgetting a device.

use std::io;

use bidtally_expr::Nanos;

use super::Books;
use super::claims::claim_key;
use super::posting::Scratch;
use crate::records::codec::expiry;
use crate::records::key::DEVICE_PREFIX_LEN;
use crate::state::claim::Standing;
use crate::state::device::Device;
use crate::state::touch_history::{Pointer, TouchHistory};
use crate::{Kind, device_id};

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
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            self.records.load(key, record)?;
            let mut left = Device::default();
            left.touch_history = self.trace_of_installs(now, &record.touch_history)?;
            self.records.save(key, &left);
        }
        Ok(())
    }

    /// What stays of a forgotten device's touch history, under the hash of its id: that it
    /// installed, for as long as a retry of that postback could be billed again.
    fn trace_of_installs(
        &mut self,
        now: Nanos,
        touch_history: &TouchHistory,
    ) -> io::Result<TouchHistory> {
        let (last, mut trace) =
            (expiry(self.present(now), self.install_span()), TouchHistory::default());
        for &pointer in &touch_history.claims {
            let Some(mut claim) = self.load_claim(pointer.serial)? else { continue };
            let is_counted = claim.credit.is_some()
                || matches!(claim.standing, Standing::Billed | Standing::Reversed);
            if !is_counted {
                self.records.remove(claim_key(claim.serial));
            } else if claim.kind == Kind::Conversion {
                claim.is_forgotten = true;
                self.records.save(claim_key(claim.serial), &claim);
                trace.claims.push(Pointer { until: pointer.until.min(last), ..pointer });
            }
        }
        if !self.is_replaying_release() {
            trace.install = touch_history.install.map(|(time, until)| (time, until.min(last)));
            trace.is_install_forgotten = true;
        }
        Ok(trace)
    }
}
