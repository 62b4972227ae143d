//! The ledger's place in the engine.
