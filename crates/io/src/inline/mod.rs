//! Sources whose rows are in the pipeline itself.
