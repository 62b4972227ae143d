//! Yields generated requests, as text and as zlib.

use super::render::Renderer;
use super::traffic::Traffic;
use super::{Impression, Shape};

/// An endless run of requests. The same shape and seed give the same bytes.
pub struct Generator {
    traffic: Traffic,
    renderer: Renderer,
    text_bytes_max: usize,
}

/// One request's records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The counted values, for a [`Tally`](super::Tally).
    pub impressions: Vec<Impression>,
    /// The records as JSON, one to a line.
    pub text: Vec<u8>,
}

impl Generator {
    /// Starts the run that `shape` and `seed` name.
    pub fn new(shape: Shape, seed: u64) -> Generator {
        Generator {
            traffic: Traffic::new(shape, seed),
            renderer: Renderer::new(shape, !seed),
            text_bytes_max: 0,
        }
    }

    /// The next request; there always is one.
    pub fn next_request(&mut self) -> Request {
        let impressions = self.traffic.next_request();
        let mut text = Vec::with_capacity(self.text_bytes_max);
        for impression in &impressions {
            self.renderer.write_line(impression, &mut text);
        }
        self.text_bytes_max = self.text_bytes_max.max(text.len());
        Request { impressions, text }
    }
}

impl Iterator for Generator {
    type Item = Request;

    fn next(&mut self) -> Option<Request> {
        Some(self.next_request())
    }
}

impl Request {
    /// Impressions plus bids.
    pub fn events(&self) -> u64 {
        self.impressions.iter().map(|impression| 1 + impression.bids.len() as u64).sum()
    }

    /// The text, compressed at zlib's default level.
    pub fn zlib(&self) -> Vec<u8> {
        super::zlib(&self.text)
    }
}
