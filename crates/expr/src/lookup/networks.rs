//! IP addresses as logs write them, and the smallest of a table's networks that holds one.

use std::net::{IpAddr, Ipv4Addr};

use prefix_trie::PrefixMap;

use super::{KeyedRows, RowError};
use crate::Value;

/// Reads an address that may have spaces, brackets, a port or a zone. Of a list, as in
/// `X-Forwarded-For`, the first is the client's. An IPv4-mapped address is an IPv4 one.
pub(super) fn parse_address(text: &str) -> Option<IpAddr> {
    let address = text.parse().ok().or_else(|| parse_decorated(text))?;
    Some(IpAddr::to_canonical(&address))
}

fn parse_decorated(text: &str) -> Option<IpAddr> {
    let text = text.split(',').next()?.trim();
    let is_port = |text: &str| text.parse::<u16>().is_ok();
    let host = match (text.strip_prefix('['), text.rsplit_once(':')) {
        (Some(inside), _) => {
            let (host, rest) = inside.split_once(']')?;
            (rest.is_empty() || rest.strip_prefix(':').is_some_and(is_port)).then_some(host)?
        }
        // With no brackets, a port can be told only after a dotted address.
        (None, Some((host, port))) if host.contains('.') && is_port(port) => host,
        (None, _) => text,
    };
    // Exchanges hide the last byte either as 0 or as one of these.
    if let Some((network, "*" | "x" | "xxx")) = host.rsplit_once('.') {
        let mut numbers = network.split('.').map(str::parse);
        let mut next = || numbers.next()?.ok();
        let address = Ipv4Addr::new(next()?, next()?, next()?, 0);
        return numbers.next().is_none().then_some(address.into());
    }
    host.split('%').next()?.parse().ok()
}

/// Reads `address/length`, or an address alone.
fn parse_network(text: &str) -> Option<(IpAddr, u8)> {
    let (address, length) = text.split_once('/').map_or((text, None), |it| (it.0, Some(it.1)));
    let address: IpAddr = address.trim().parse().ok()?;
    let bits = if address.is_ipv4() { 32 } else { 128 };
    let length = length.map_or(Some(bits), |length| length.trim().parse().ok())?;
    match address.to_canonical() {
        _ if length > bits => None,
        IpAddr::V4(mapped) if address.is_ipv6() && length >= 96 => {
            Some((mapped.into(), length - 96))
        }
        _ => Some((address, length)),
    }
}

/// Row numbers, by network.
#[derive(Clone, Default)]
pub(super) struct Networks {
    v4: PrefixMap<(u32, u8), u32>,
    v6: PrefixMap<(u128, u8), u32>,
}

impl Networks {
    /// Adds a row whose key is `text`. Bits beyond the prefix are ignored.
    pub fn add(
        &mut self,
        text: &str,
        rows: &mut KeyedRows,
        values: &[Value],
    ) -> Result<(), RowError> {
        let (address, length) = parse_network(text).ok_or_else(|| {
            RowError::BadKey("is not an address, or a network such as 192.0.2.0/24".into())
        })?;
        let earlier = match address {
            IpAddr::V4(address) => self.v4.get(&(address.into(), length)),
            IpAddr::V6(address) => self.v6.get(&(address.into(), length)),
        };
        if let Some(&earlier) = earlier {
            return rows.check_repeat(earlier as usize, values);
        }
        let row = rows.len() as u32;
        rows.add(values)?;
        match address {
            IpAddr::V4(address) => self.v4.insert((address.into(), length), row),
            IpAddr::V6(address) => self.v6.insert((address.into(), length), row),
        };
        Ok(())
    }

    /// The row of the longest prefix of an address.
    pub fn find(&self, text: &str) -> Option<usize> {
        let row = match parse_address(text)? {
            IpAddr::V4(address) => self.v4.get_lpm(&(address.into(), 32))?.1,
            IpAddr::V6(address) => self.v6.get_lpm(&(address.into(), 128))?.1,
        };
        Some(*row as usize)
    }

    pub fn size_bytes(&self) -> usize {
        self.v4.mem_size() + self.v6.mem_size()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;
    use crate::Type;

    #[test]
    fn an_address_is_read_as_logs_write_it() {
        let v4 = [
            " 192.0.2.0\t",
            "192.0.2.0:443",
            "[192.0.2.0]",
            "::ffff:192.0.2.0",
            "::FFFF:c000:200",
            "::ffff:192.0.2.0:443",
            "[::ffff:192.0.2.0]:443",
            "192.0.2.0, 10.0.0.1",
            "192.0.2.*",
            "192.0.2.xxx",
        ];
        let v6 = ["2001:DB8::1", "[2001:db8::1]", "[2001:db8::1]:80", "2001:db8::1%eth0"];
        for (texts, address) in [(&v4[..], "192.0.2.0"), (&v6, "2001:db8::1")] {
            for text in texts {
                assert_eq!(parse_address(text), address.parse().ok(), "{text}");
            }
        }
        for text in ["", "-", "1.2.3", "1.2.3.4:x", "[::1", "[::1]x", "1.2.3.4.*", "1.2.*", "é:1"]
        {
            assert_eq!(parse_address(text), None, "{text}");
        }
    }

    #[test]
    fn the_longest_prefix_is_the_one_that_a_plain_search_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        for bits in [32, 128] {
            let spell = |number: u128| match bits {
                32 => Ipv4Addr::from((number >> 96) as u32).to_string(),
                _ => Ipv6Addr::from(number).to_string(),
            };
            // Few bits differ, so that networks nest.
            let mask = random.u128(..) & random.u128(..) & random.u128(..);
            let (mut networks, mut rows) =
                (Networks::default(), KeyedRows::new(&[Type::String], 0));
            let mut known = Vec::new();
            for _ in 0..300 {
                let (number, length) = (random.u128(..) & mask, random.u32(0..=bits));
                let text = format!("{}/{length}", spell(number));
                networks.add(&text, &mut rows, &[Value::String(&text)]).unwrap();
                known.resize(rows.len(), (number, length));
            }
            for _ in 0..300 {
                let address = random.u128(..) & mask;
                let holds =
                    |row: &usize| (known[*row].0 ^ address).leading_zeros() >= known[*row].1;
                let longest = (0..known.len()).filter(holds).max_by_key(|row| known[*row].1);
                assert_eq!(networks.find(&spell(address)), longest);
            }
        }
    }
}
