"""From a Keras model to the graphs of other runtimes. It needs TensorFlow."""
