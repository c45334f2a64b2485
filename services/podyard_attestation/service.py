"""Attestation's process."""

import secrets
from functools import partial

from podyard.bus.service import Service
from podyard.certificates.signing import Signer
from podyard.home import Home
from podyard_attestation.core import Attestation


async def serve(home: Home) -> None:
    build = partial(
        Attestation,
        log_signer=Signer.load(home.signing_key("log")),
        own_signer=Signer.load(home.signing_key("attestation")),
        entropy=secrets.token_bytes,
    )
    await Service(home, "attestation", Attestation, build).run()
