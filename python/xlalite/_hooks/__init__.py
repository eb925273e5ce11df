"""What `enable()` replaces in TensorFlow and in Keras."""
