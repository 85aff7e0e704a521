//! Steps that set or show event times and windows.
