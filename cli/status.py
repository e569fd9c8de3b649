"""The command's exit statuses, other than 0."""

FAILED = 1
NO_VERDICT = 2
INTERRUPTED = 130


class ModelFailed(Exception):
    """The only way to exit with FAILED. The report, or what `verify` found, has been printed."""
