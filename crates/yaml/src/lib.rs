//! The Beam YAML front end.
