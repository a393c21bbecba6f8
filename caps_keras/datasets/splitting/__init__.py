"""Dividing a data set into parts and folds."""
