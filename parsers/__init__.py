"""Files to Model: one graph form, and one reader per format. Nothing that a file names is run or imported."""
