"""The epoch loop around `model.fit`, and what feeds it."""
