"""Signatures in the OpenSSF Model Signing 1.0 format, for the service that signs and the command."""
