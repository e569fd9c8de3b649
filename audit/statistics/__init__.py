"""The figures of a tensor's values."""
