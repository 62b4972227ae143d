//! Keys against a plain map.
