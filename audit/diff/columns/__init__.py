"""The diff by figures, worked out on columns: quick, and small enough for the web process."""
