"""From a user's own images to a model, predictions and reports. The `caps-keras` command calls these."""
