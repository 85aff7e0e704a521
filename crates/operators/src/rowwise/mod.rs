//! Steps that look at one row at a time, and keep no state.
