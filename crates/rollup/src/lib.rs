//! Tables, measures, segments and merging.
