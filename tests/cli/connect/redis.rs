//! Against Valkey.
