"""A Flower app that trains on handwritten digits."""
