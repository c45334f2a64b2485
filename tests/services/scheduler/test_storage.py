import random
import sqlite3

from podyard.config.fleet import Limits
from podyard.messages import events as ev
from podyard.messages.facts import File
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.storage.catalogue import Storage


def test_the_running_totals_are_the_sums_of_what_is_kept():
    chance, db = random.Random(0), sqlite3.connect(":memory:")
    storage, files = (
        Storage(db, SchedulerState()),
        [File(f"sha256:{n}", 10 ** (n + 4)) for n in range(6)],
    )
    for at in range(1000):
        org, file, job = chance.choice("ab"), chance.choice(files), f"job-{chance.randrange(5)}"
        storage.holdings.hold(org, chance.choices(files, k=2), "outputs", job, at)
        user = chance.choice(["", "ana", "ben"])
        events = [
            ev.FileStored(org, file, user=user),
            ev.ImagePushed(org, chance.choice("xy"), user, file),
            ev.ImageRemoved(org, "x"),
            ev.StorageFreed(
                org, (job,), chance.random() < 0.3, user, only_own=chance.random() < 0.5
            ),
            ev.FilesExpired(at - 8),
        ]
        event = chance.choice(events)
        for stage in (storage, storage.uploads, storage.images):
            for kind, follow in stage.followers("on"):
                if kind is type(event):
                    follow(event, at)

        kept = db.execute("SELECT kind, holder, size FROM kept WHERE org = ?", (org,)).fetchall()
        usage = storage.usage(org, Limits())
        assert usage.used == sum({size for _, _, size in kept})
        for part in ("images", "uploads", "outputs"):
            assert getattr(usage, part) == sum({size for kind, _, size in kept if kind == part})
        jobs = {holder for kind, holder, _ in kept if kind == "outputs"}
        assert usage.largest_jobs == {j: sum(s for _, h, s in kept if h == j) for j in jobs}
