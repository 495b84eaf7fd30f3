//! The Keras importer.
