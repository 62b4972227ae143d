//! Writes an impression as a line of JSON in the manner of a shape.

use fastrand::Rng;

use super::{Bid, Impression, Shape};

const USER_AGENT: &str = "\"Mozilla/5.0 (Linux; Android 14; Pixel 8) AppleWebKit/537.36 \
                          Chrome/126.0 Mobile Safari/537.36\"";

#[derive(Clone, Copy)]
enum Node<'a> {
    Number(u64),
    /// Already JSON.
    Literal(&'static str),
    RandomId,
    /// Four decimal places, from zero up to this.
    RandomFloat(u32),
    Domain(u64),
    Device,
    Geo,
    Bids(&'a [Bid]),
}

type Member<'a> = (&'static str, Node<'a>);

pub(super) struct Renderer {
    shape: Shape,
    /// It is not the traffic's generator, so that the counts can be had without writing any text.
    rng: Rng,
    /// Whether this record has a space after each comma and colon.
    spaced: bool,
}

impl Renderer {
    pub(super) fn new(shape: Shape, seed: u64) -> Renderer {
        Renderer { shape, rng: Rng::with_seed(seed), spaced: false }
    }

    pub(super) fn write_line(&mut self, impression: &Impression, out: &mut Vec<u8>) {
        self.spaced = self.shape == Shape::Shuffled && self.rng.bool();
        let first = ("ImpField1", Node::Number(impression.placement[0]));
        let second = ("ImpField2", Node::Number(impression.placement[1]));
        let third = ("ImpField3", Node::Number(impression.placement[2]));
        let bids = ("Bids", Node::Bids(&impression.bids));
        if self.is_lean() {
            self.write_object(&[first, second, third, bids], out);
        } else {
            let (id, device) = (("id", Node::RandomId), ("device", Node::Device));
            self.write_varied(&mut [id, first, second, third, device, bids], "device", out);
        }
        out.push(b'\n');
    }

    fn is_lean(&self) -> bool {
        matches!(self.shape, Shape::Lean | Shape::Many)
    }

    fn write_bid(&mut self, bid: Bid, out: &mut Vec<u8>) {
        let buyer = ("BidField1", Node::Number(bid.buyer));
        let status = ("BidField2", Node::Number(bid.status));
        if self.is_lean() {
            return self.write_object(&[buyer, status], out);
        }
        let price = ("price", Node::RandomFloat(10));
        let currency = ("cur", Node::Literal("\"USD\""));
        let domain = ("adomain", Node::Domain(bid.buyer));
        self.write_varied(&mut [buyer, status, price, currency, domain], "cur", out);
    }

    /// When shuffling, writes the members in any order, and `optional` only half the time.
    fn write_varied(&mut self, members: &mut [Member], optional: &str, out: &mut Vec<u8>) {
        if self.shape != Shape::Shuffled {
            return self.write_object(members, out);
        }
        let mut first_kept = 0;
        if self.rng.bool()
            && let Some(index) = members.iter().position(|(name, _)| *name == optional)
        {
            members.swap(0, index);
            first_kept = 1;
        }
        self.rng.shuffle(&mut members[first_kept..]);
        self.write_object(&members[first_kept..], out);
    }

    fn write_object(&mut self, members: &[Member], out: &mut Vec<u8>) {
        out.push(b'{');
        for (index, &(name, node)) in members.iter().enumerate() {
            if index > 0 {
                self.write_separator(b',', out);
            }
            out.push(b'"');
            out.extend_from_slice(name.as_bytes());
            out.push(b'"');
            self.write_separator(b':', out);
            self.write_node(node, out);
        }
        out.push(b'}');
    }

    fn write_node(&mut self, node: Node, out: &mut Vec<u8>) {
        match node {
            Node::Number(number) => write_number(number, out),
            Node::Literal(text) => out.extend_from_slice(text.as_bytes()),
            Node::RandomId => {
                out.extend_from_slice(format!("\"{:032x}\"", self.rng.u128(..)).as_bytes());
            }
            Node::RandomFloat(limit) => write_float(self.rng.u32(0..=limit * 10_000), out),
            Node::Domain(buyer) => {
                out.extend_from_slice(b"\"adv");
                write_number(buyer, out);
                out.extend_from_slice(b".example\"");
            }
            Node::Device => {
                self.write_object(&[("ua", Node::Literal(USER_AGENT)), ("geo", Node::Geo)], out);
            }
            Node::Geo => {
                let country = ("country", Node::Literal("\"USA\""));
                self.write_object(&[country, ("lat", Node::RandomFloat(90))], out);
            }
            Node::Bids(bids) => {
                out.push(b'[');
                for (index, &bid) in bids.iter().enumerate() {
                    if index > 0 {
                        self.write_separator(b',', out);
                    }
                    self.write_bid(bid, out);
                }
                out.push(b']');
            }
        }
    }

    fn write_separator(&self, separator: u8, out: &mut Vec<u8>) {
        out.push(separator);
        if self.spaced {
            out.push(b' ');
        }
    }
}

fn write_number(number: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Leaves out trailing zeros as JSON writers do, so that widths vary.
fn write_float(ten_thousandths: u32, out: &mut Vec<u8>) {
    write_number(u64::from(ten_thousandths / 10_000), out);
    out.push(b'.');
    let mut rest = ten_thousandths % 10_000;
    for place in [1000, 100, 10, 1] {
        out.push(b'0' + (rest / place) as u8);
        rest %= place;
        if rest == 0 {
            break;
        }
    }
}
