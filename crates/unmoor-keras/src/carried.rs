//! Models in the format of unmoor's own pickles.
