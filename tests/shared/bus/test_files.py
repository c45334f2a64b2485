import random

import pytest

from podyard.bus.files import BUCKET, Files
from podyard.messages.requests import PAGE_BYTES
from podyard_launcher.admin import operate


@pytest.mark.parametrize("size", [4096, PAGE_BYTES, 2 * PAGE_BYTES + 7])
async def test_a_stored_file_reads_back_by_pages_and_through_nats_py(yard, size):
    data = random.Random(size).randbytes(size)
    async with operate(yard.home) as operator:
        files = Files(operator.bus)
        file = await files.put("store-test", [data[:100], data[100:]])
        assert await files.put("store-test", [data]) == file
        assert b"".join([page async for page in files.pages("store-test", file)]) == data
        store = await operator.bus.nats.jetstream().object_store(BUCKET)
        assert (await store.get(f"store-test/{file.digest}")).data == data
