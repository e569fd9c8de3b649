"""Settings, SQL tables, queries and blob storage."""
