//! Columns to and from text, JSON and one another.
