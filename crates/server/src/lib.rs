//! HTTP ingest and the API.
