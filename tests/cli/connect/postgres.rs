//! Against PostgreSQL.
