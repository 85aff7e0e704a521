//! Steps that bring rows of one key together.
