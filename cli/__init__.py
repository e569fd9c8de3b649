"""The `weighbridge` command and its HTTP client."""
