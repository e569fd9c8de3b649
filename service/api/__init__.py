"""The REST API: one module per resource. A module's `blueprint` is served under /api/v1."""
