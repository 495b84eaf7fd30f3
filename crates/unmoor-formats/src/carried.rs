//! The pickles that unmoor itself writes of a Keras model.
