//! Journal and segment files, behind a disk that tests can fail.
