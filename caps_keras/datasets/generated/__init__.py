"""Data sets that are generated from MNIST."""
