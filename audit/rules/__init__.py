"""The rules, written once for all formats."""
