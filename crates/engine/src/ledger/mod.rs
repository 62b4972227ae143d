//! The ledger's place in the engine.

mod intake;

pub use intake::decoder_for;
