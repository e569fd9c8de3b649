"""Adds to parsers/runtimes/tflite.txt the releases of TensorFlow that it lacks."""

from parsers.runtimes.tflite import TFLITE
from tools.tflite_profiles.facts import update

if __name__ == "__main__":
    update(TFLITE.table, oldest="2.7", first_current="2.19")
