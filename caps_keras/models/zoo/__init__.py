"""A file for each family of models, and the parts that the families share."""
