//! Pickles, parsed and never executed.
