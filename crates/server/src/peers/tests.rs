//! Calls between nodes, over real sockets.
