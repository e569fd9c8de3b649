"""Adds to parsers/runtimes/tflite_litert.txt the releases of ai-edge-litert that it lacks."""

from parsers.runtimes.tflite import LITERT
from tools.tflite_profiles.facts import update

if __name__ == "__main__":
    update(LITERT.table, oldest="1.0", first_current="2.0")
