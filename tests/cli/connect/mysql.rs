//! Against MySQL.
