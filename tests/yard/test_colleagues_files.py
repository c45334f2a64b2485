"""Two members of one org, and what each may delete."""

import asyncio
import random

import pytest

from container_images import docker_archive, layer
from podyard.base.errors import PodyardError
from podyard.base.units import MIB
from podyard.client.skopeo import Skopeo
from real_yard import sleep


async def test_a_member_frees_and_replaces_only_their_own(yard, tmp_path):
    org = yard.new_org()
    (big := tmp_path / "big").write_bytes(random.Random(0).randbytes(3 * MIB))
    async with yard.new_user(org, "ana") as ana, yard.new_user(org, "ben") as ben:
        as_ben = {"env": {"PODYARD_CREDS": str(yard.home.orgs / f"{org}.ben.creds")}}
        sweep = sleep(labels={"run": "sweep"})
        anas = await ana.wait(await ana.submit(sweep))
        array = await ben.wait(await ben.submit(sweep | {"array": "0-1"}))
        bens = await ben.get(f"{array.id}_1")
        running = await ben.submit(sleep(600, labels={"run": "sweep"}))
        await asyncio.gather(ana.upload(big), ben.upload(big))

        code, message = yard.refusal("storage", "free", anas.id, status=1, **as_ben)
        assert (code, "is ana's" in message) == ("forbidden", True)
        assert yard.cli(
            "storage", "free", "--label", "run=sweep", "--uploads", **as_ben
        ).stderr.splitlines() == [
            "Left alone: 1 job of other users.",
            "Left alone: 1 job yet to end.",
            "This deletes the files of 1 job, and your uploads.",
        ]
        assert bens.expires_at
        assert [bool((await ana.get(job.id)).expires_at) for job in (anas, bens)] == [True, False]
        assert (await ana.storage()).uploads == 3 * MIB
        assert (await ana.free_storage(uploads=True)).uploads == 0

        await ben.upload(big)
        await ben.wait(await ben.stop(running.id))
        done = yard.cli("storage", "free", "--all", "--org", org)
        assert "3 jobs, among them those of ana, ben, and every user's uploads" in done.stderr
        assert ((await ana.storage()).used, (await ana.get(anas.id)).expires_at) == (0, None)


async def test_colleagues_who_import_one_path_each_keep_their_own_image(yard, tmp_path):
    org, images = yard.new_org(credit=None), []
    async with yard.new_user(org, "ana") as ana, yard.new_user(org, "ben") as ben:
        for number, user in enumerate([ana, ben, ben, ana]):
            (tmp_path / "image.tar").unlink(missing_ok=True)
            source = docker_archive(tmp_path / "image.tar", [layer({"version": str(number)})])
            images.append(await user.import_container(source))
        assert [image.user for image in images] == ["ana", "ben", "ben", "ana"]
        assert (await ana.images())[1:] == [images[3], images[2]]


async def test_a_colleagues_word_for_what_a_registry_has_is_not_taken(yard, tmp_path, monkeypatch):
    source, org, fetched = "docker://registry.invalid/lab:1", yard.new_org(credit=None), []
    of = Skopeo.of

    async def from_an_archive(_, *others):
        """In place of a registry, so that each fetch gets another image."""
        fetched.append(path := tmp_path / f"{len(fetched)}.tar")
        return await of(docker_archive(path, [layer({"made for": path.name})]), *others)

    monkeypatch.setattr(Skopeo, "of", from_an_archive)
    async with yard.new_user(org, "ana") as ana, yard.new_user(org, "ben") as ben:
        bens = await ben.import_container(source)
        await ben.push(source, f"{bens.name}-ana")
        anas = await ana.import_container(source)
        assert (anas.user, anas.name, len(fetched)) == ("ana", f"{bens.name}-ana-2", 3)
        assert [await each.import_container(source) for each in (ana, ben)] == [anas, bens]
        assert len(fetched) == 3


async def test_a_tag_cannot_pass_for_the_digest_of_a_colleagues_folder(yard, tmp_path):
    org = yard.new_org(credit=None)
    async with yard.new_user(org, "ana") as ana, yard.new_user(org, "ben") as ben:
        (tmp_path / "train.py").write_text("ana's")
        digest = await ana.upload_image(tmp_path)
        (tmp_path / "train.py").write_text("ben's")
        with pytest.raises(PodyardError, match="is a digest"):
            await ben.push(tmp_path, digest)
