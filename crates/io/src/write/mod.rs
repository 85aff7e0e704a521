//! Sinks that write files and standard output.
