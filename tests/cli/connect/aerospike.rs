//! Against Aerospike.
