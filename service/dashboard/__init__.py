"""The pages: one module each. A module's `blueprint` is served at the root."""
