//! Sources that read files and standard input.
