//! The Stable Baselines importer.
