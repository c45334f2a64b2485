"""The signature ceiling. As a program, this prints one core's part of it."""

import statistics
import subprocess
import sys
import time

from podyard.certificates.signing import Signer, verifies

_MESSAGE = bytes(256)
_ROUNDS, _JOBS_A_ROUND = 100, 25


def signature_ceiling(cores: int) -> float:
    """Jobs a second, if every core did nothing but a job's two signatures and two verifications.

    All cores work at once, since those of a virtual machine may share their hardware. Each counts
    processor time, so other programs do not lower the ceiling by taking turns with it.
    """
    command = [sys.executable, "-P", "-m", __name__]
    signers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(cores)]
    return sum(float(signer.communicate()[0]) for signer in signers)


def _jobs_per_s() -> float:
    signer = Signer(bytes(32))
    key = bytes.fromhex(signer.public_key)

    def round_s() -> float:
        began = time.process_time()
        for _ in range(2 * _JOBS_A_ROUND):
            verifies(key, signer.signature(_MESSAGE), _MESSAGE)
        return time.process_time() - began

    return _JOBS_A_ROUND / statistics.median(round_s() for _ in range(_ROUNDS))


if __name__ == "__main__":
    print(_jobs_per_s())
