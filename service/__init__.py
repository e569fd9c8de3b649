"""The Flask application: REST API and dashboard."""
