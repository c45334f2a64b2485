"""Job certificates, and checking them with nothing but the log's public key."""

from podyard.certificates.verify import Verified, verify_certificate, verify_folder

__all__ = ["Verified", "verify_certificate", "verify_folder"]
