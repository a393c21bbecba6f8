"""The papers' experiments. Run `python -m caps_keras.experiments` to list them."""
