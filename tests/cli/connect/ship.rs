//! `bidtally ship` and the `zmq` source.
