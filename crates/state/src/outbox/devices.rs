//! The stored form of news of a device. Numbers are little-endian.
//!
//! ```text
//! news    revision u64 | kind u8: 0 forget, 1 campaign, 2 account | count, unless 0 | device
//! count   impressions u64 | capped until i64, or the least i64 | expires i64 | length u32 | owner
//! ```

use bidtally_connector::{CapOwner, DeviceCount, DeviceRow};
use bidtally_expr::Nanos;
use bidtally_ledger::DeviceNews;
use bidtally_store::codec::take;

pub fn put_device(news: &DeviceNews, out: &mut Vec<u8>) {
    out.extend_from_slice(&news.revision.to_le_bytes());
    out.push(news.count.as_ref().map_or(0, |count| 1 + u8::from(count.is_account)));
    if let Some(count) = &news.count {
        out.extend_from_slice(&count.impressions.to_le_bytes());
        out.extend_from_slice(&count.capped_until.unwrap_or(Nanos::MIN).to_le_bytes());
        out.extend_from_slice(&count.expires.to_le_bytes());
        out.extend_from_slice(&(count.owner.len() as u32).to_le_bytes());
        out.extend_from_slice(count.owner.as_bytes());
    }
    out.extend_from_slice(news.device.as_bytes());
}

pub fn take_device(mut bytes: &[u8]) -> Option<DeviceRow> {
    let revision = u64::from_le_bytes(take(&mut bytes)?);
    let count = match take(&mut bytes)? {
        [0] => None,
        [1] => Some(take_count(&mut bytes, CapOwner::Campaign)?),
        [2] => Some(take_count(&mut bytes, CapOwner::Account)?),
        _ => return None,
    };
    Some(DeviceRow { device: str::from_utf8(bytes).ok()?.into(), revision, count })
}

fn take_count(bytes: &mut &[u8], owner: fn(String) -> CapOwner) -> Option<DeviceCount> {
    let impressions = u64::from_le_bytes(take(bytes)?);
    let capped_until = Some(Nanos::from_le_bytes(take(bytes)?)).filter(|&time| time != Nanos::MIN);
    let expires = Nanos::from_le_bytes(take(bytes)?);
    let len = u32::from_le_bytes(take(bytes)?) as usize;
    let owner = owner(str::from_utf8(bytes.split_off(..len)?).ok()?.into());
    Some(DeviceCount { owner, impressions, capped_until, expires })
}
