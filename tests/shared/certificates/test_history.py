import pytest

from podyard.certificates.history import Witness
from podyard.certificates.notes import LogKey, LogProof
from podyard.errors import PodyardError
from podyard.messages import api
from virtual_yard import VirtualYard


async def look(yard, folder, *run_s):
    """Run jobs, and show the witness the checkpoint of the last."""
    witness = Witness(folder, LogKey.parse(yard.ask(api.LOG_KEY).key))
    job = [yard.run(seconds) for seconds in run_s][-1]

    async def prove(old_size, size):
        return yard.ask(api.CONSISTENCY, old_size=old_size, size=size).hashes

    proof = LogProof.parse(yard.ask(api.CERTIFICATE, id=job.id)["tlogProof"])
    await witness.accept(proof.checkpoint, prove)
    return witness.last and witness.last.size


async def test_a_log_that_only_grows_is_followed(tmp_path):
    yard = VirtualYard()
    seen = [await look(yard, tmp_path, *[1] * more) for more in (1, 2, 1, 3, 6)]
    assert seen == [None, 1, 3, 4, 7]


@pytest.mark.parametrize("rewritten", [(1, 2), (1, 9, 3), (1, 9, 3, 4, 5)], ids=str)
async def test_a_shortened_or_altered_log_is_caught_every_time(tmp_path, rewritten):
    await look(VirtualYard(), tmp_path, 1, 2, 3)
    for _ in range(2):
        with pytest.raises(PodyardError, match="history was rewritten"):
            await look(VirtualYard(), tmp_path, *rewritten)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".checkpoint", ".conflict"]
    assert await look(VirtualYard(), tmp_path, 1, 2, 3, 4) == 3
