"""Writes one model. Run as a program: MODULE SIZE FOLDER [OPTIONS AS JSON]."""

import importlib
import json
import sys
from pathlib import Path

name, size, folder, *options = sys.argv[1:]
writer = importlib.import_module(f"benchmarks.writers.{name}")
writer.write(int(size), Path(folder), **json.loads(options[0] if options else "{}"))
