"""Celery tasks: audits in a sandbox, webhook delivery, and the sweeper."""
