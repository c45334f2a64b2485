"""Attestation challenges workers, judges their evidence, and keeps the certificate log."""
