"""Writes the profiles of TensorFlow Lite and LiteRT, from trials on their real interpreters."""
