//! Bytes to typed columns: decompression, JSON, CSV and query strings.
