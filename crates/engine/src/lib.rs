//! Workers, the merger, publishing and recovery.
