"""What a member has stored is theirs or an admin's to delete, and the journal says who did."""

import msgspec
import pytest

from fleets import DAY
from podyard.base.decoding import convert
from podyard.base.errors import Code, PodyardError
from podyard.base.units import KIB, MIB
from podyard.domain.payloads import digest_of, small_file
from podyard.messages import api, lookups, programs, secrets, volumes
from podyard.messages import events as ev
from podyard.messages.api import OPERATOR, Caller
from podyard.messages.facts import File
from virtual_yard import VirtualYard

ANA, BEN = Caller("demo", "ana", "member"), Caller("demo", "ben", "member")
ADMIN = Caller("demo", "admin", "admin")
ONE, TWO = File(digest_of(b"one"), MIB), File(digest_of(b"two"), 2 * MIB)


@pytest.fixture
def yard():
    return VirtualYard()


def ask(yard, caller, endpoint, **request):
    reply = yard.handle(endpoint, caller, convert(request, endpoint.request))
    yard.tell()
    return msgspec.json.decode(reply, type=endpoint.reply)


def refused(yard, caller, endpoint, **request):
    """The message, once it is clear that nothing was written."""
    before = len(yard.events)
    with pytest.raises(PodyardError) as refusal:
        ask(yard, caller, endpoint, **request)
    assert (refusal.value.code, len(yard.events)) == (Code.FORBIDDEN, before)
    return refusal.value.message


def last(yard, kind):
    return next(event for event in reversed(yard.events) if isinstance(event, kind))


def run(yard, caller, **fields):
    return ask(
        yard, caller, api.SUBMIT, gpu="l4", task={"kind": "sleep", "seconds": 0}, **fields
    ).id


def has_files(yard, job):
    return yard.scheduler.storage.has_files("demo", job)


def upload(yard, caller, file, part=False):
    """As the gateway does it."""
    offer = lookups.OfferFile("demo", file.digest, file.size, part=part, user=caller.user)
    if msgspec.json.decode(yard.handle(lookups.OFFER_FILE, OPERATOR, offer))["known"]:
        return
    sent = lookups.FileSent("demo", file, part=part, user=caller.user)
    if file.is_object:
        yard.tell(yard.scheduler.arrivals.record(sent))
    else:
        yard.handle(lookups.KEEP_SMALL_FILE, OPERATOR, sent)


def push(yard, caller, name, file):
    upload(yard, caller, file)
    return ask(yard, caller, programs.PUT_IMAGE, name=name, file=file.digest)


def free_uploads(yard, caller):
    """How much the org then keeps."""
    return ask(yard, caller, programs.FREE_STORAGE, uploads=True).used


@pytest.mark.parametrize("allowed", [ANA, ADMIN])
def test_only_its_owner_or_an_admin_frees_a_jobs_files(yard, allowed):
    anas, bens = run(yard, ANA), run(yard, BEN)
    message = refused(yard, BEN, programs.FREE_STORAGE, jobs=[bens, anas], uploads=True)
    assert message == f"{anas} is ana's. Only they or an admin may free it."
    ask(yard, allowed, programs.FREE_STORAGE, jobs=[anas])
    assert (has_files(yard, anas), has_files(yard, bens)) == (False, True)
    assert last(yard, ev.StorageFreed) == ev.StorageFreed("demo", (anas,), False, allowed.user)


def test_another_orgs_admin_finds_no_such_job(yard):
    with pytest.raises(PodyardError, match="acme has no job"):
        ask(yard, Caller("acme", "ana", "admin"), programs.FREE_STORAGE, jobs=[run(yard, ANA)])


def test_a_member_frees_their_own_uploads_and_an_admin_everyones(yard):
    upload(yard, ANA, ONE)
    upload(yard, Caller("demo", "anabel", "member"), TWO)
    assert free_uploads(yard, BEN) == 3 * MIB
    assert free_uploads(yard, ANA) == 2 * MIB
    assert yard.scheduler.storage.upload("demo", ONE.digest) is None
    assert free_uploads(yard, ADMIN) == 0


@pytest.mark.parametrize(("file", "size"), [(ONE, MIB), (small_file(b"small"), KIB)])
@pytest.mark.parametrize("order", [(ANA, BEN), (BEN, ANA)])
def test_an_upload_that_two_made_stays_until_both_let_it_go(yard, file, size, order):
    upload(yard, ANA, file)
    upload(yard, BEN, file)
    storage = yard.scheduler.storage
    stored = storage.upload("demo", file.digest).file
    assert free_uploads(yard, order[0]) == size
    assert storage.upload("demo", file.digest).file == stored
    if stored.pack:
        assert storage.holdings.slots_of("demo", file.digest, stored.pack) == {stored.slot}
    assert free_uploads(yard, order[1]) == 0


def test_each_users_hold_on_an_upload_expires_by_itself(yard):
    upload(yard, ANA, ONE)
    yard.advance(DAY)
    upload(yard, BEN, ONE)
    yard.tell(ev.FilesExpired(yard.now - 1))
    assert yard.ask(programs.USAGE).used == MIB
    assert free_uploads(yard, BEN) == 0


def test_a_folder_in_parts_is_held_by_each_who_joined_it(yard):
    parts = [ONE.digest, TWO.digest]
    upload(yard, ANA, ONE, part=True)
    upload(yard, ANA, TWO, part=True)
    assert free_uploads(yard, BEN) == 3 * MIB
    whole = ask(yard, BEN, api.JOIN_FILE, parts=parts).file
    assert ask(yard, ANA, api.JOIN_FILE, parts=parts).file == whole
    assert free_uploads(yard, BEN) == 3 * MIB + KIB
    ask(yard, ANA, programs.PUT_IMAGE, name="train", file=whole)
    ask(yard, ANA, programs.REMOVE_IMAGE, name="train")
    assert yard.ask(programs.USAGE).used == 0


def test_an_upload_with_no_known_owner_is_an_admins_to_free(yard):
    yard.tell(ev.FileStored("demo", ONE))
    ask(yard, ANA, programs.PUT_IMAGE, name="train", file=ONE.digest)
    ask(yard, ANA, programs.REMOVE_IMAGE, name="train")
    upload(yard, ANA, ONE)
    assert free_uploads(yard, ANA) == MIB
    assert free_uploads(yard, ADMIN) == 0


def test_an_image_of_the_first_release_took_the_place_of_its_upload(yard):
    yard.tell(ev.FileStored("demo", ONE), ev.ImagePushed("demo", "old:1", "ana", ONE))
    refused(yard, BEN, programs.REMOVE_IMAGE, name="old:1")
    ask(yard, ANA, programs.REMOVE_IMAGE, name="old:1")
    assert yard.ask(programs.USAGE).used == 0


@pytest.mark.parametrize("allowed", [ANA, ADMIN])
def test_only_its_pusher_or_an_admin_moves_or_removes_a_tag(yard, allowed):
    first = push(yard, ANA, "train:v1", ONE)
    upload(yard, BEN, TWO)
    message = refused(yard, BEN, programs.PUT_IMAGE, name="train:v1", file=TWO.digest)
    assert message == "The image train:v1 is ana's. Only they or an admin may push over it."
    assert "may remove it" in refused(yard, BEN, programs.REMOVE_IMAGE, name="train:v1")
    assert push(yard, BEN, "train:v1", ONE) == first
    assert push(yard, BEN, "train:bens", TWO).user == "ben"

    assert push(yard, allowed, "train:v1", TWO).digest == TWO.digest
    assert last(yard, ev.ImagePushed).user == allowed.user
    ask(yard, allowed, programs.REMOVE_IMAGE, name="train:v1")
    assert last(yard, ev.ImageRemoved) == ev.ImageRemoved("demo", "train:v1", allowed.user)


@pytest.mark.parametrize("uploads_first", [True, False])
def test_removing_an_image_spares_a_colleagues_upload_of_the_same_folder(yard, uploads_first):
    if uploads_first:
        upload(yard, BEN, ONE)
    push(yard, ANA, "train", ONE)
    push(yard, ANA, "train", ONE)
    if not uploads_first:
        upload(yard, BEN, ONE)
    ask(yard, ANA, programs.REMOVE_IMAGE, name="train")
    assert yard.ask(programs.USAGE).uploads == MIB
    assert free_uploads(yard, BEN) == 0


def test_a_volume_is_its_makers_to_remove_even_if_all_may_write(yard):
    yard.tell(ev.VolumeRootMarked("mark"))
    ask(yard, ANA, volumes.CREATE, name="own")
    ask(yard, ANA, volumes.CREATE, name="common", shared=True)
    refused(yard, BEN, volumes.REMOVE, name="common")

    def remove_path(name):
        asked = lookups.FindVolume(BEN, name, to_write=True, removes="results")
        yard.handle(lookups.FIND_VOLUME, OPERATOR, asked)

    remove_path("common")
    with pytest.raises(PodyardError, match="Only ana"):
        remove_path("own")
    assert yard.events[-1] == ev.VolumePathRemoved("demo", "common", "results", "ben")
    ask(yard, ADMIN, volumes.REMOVE, name="common")
    assert last(yard, ev.VolumeRemoved).user == "admin"


def test_a_shared_secret_is_its_makers_to_replace(yard):
    secret = {"name": "hub", "shared": True}
    ask(yard, ANA, secrets.SET, variables={"TOKEN": "a"}, **secret)
    refused(yard, BEN, secrets.SET, variables={"TOKEN": "b"}, **secret)
    refused(yard, BEN, secrets.REMOVE, **secret)
    ask(yard, ADMIN, secrets.REMOVE, **secret)
    assert last(yard, ev.SecretRemoved).user == "admin"


def test_only_an_admin_changes_the_resources_of_groups(yard):
    network = {"name": "lab", "autoCreateSubnetworks": False}
    ask(yard, ADMIN, api.COMPUTE, method="POST", path="global/networks", body=network)
    refused(yard, BEN, api.COMPUTE, method="DELETE", path="global/networks/lab")
    ask(yard, ADMIN, api.COMPUTE, method="DELETE", path="global/networks/lab")
    done = last(yard, ev.OperationDone).document
    assert (done["operationType"], done["user"]) == ("delete", "admin")


def test_freeing_an_array_frees_its_jobs_in_steps_that_outlast_a_restart(yard):
    array, other = run(yard, ANA, array="0-449"), run(yard, ANA, array="0-1")
    yard.advance(60)
    jobs = [f"{array}_{index}" for index in range(450)]
    refused(yard, BEN, programs.FREE_STORAGE, jobs=[array])
    refused(yard, BEN, programs.FREE_STORAGE, jobs=[jobs[1]])
    ask(yard, ANA, programs.FREE_STORAGE, jobs=[jobs[1]])
    assert [job for job in jobs if not has_files(yard, job)] == [jobs[1]]

    yard.write(ev.StorageFreed("demo", (array,), uploads=False, user="ana"))
    for event in yard.scheduler.decide(yard.now):
        yard.write(event)
        if isinstance(event, ev.ArrayFilesFreed):
            break
    assert sum(has_files(yard, job) for job in jobs) == 250
    assert yard.scheduler.storage.usage("demo", yard.scheduler.limits).freeing == 1
    yard.restart_scheduler()
    assert not any(has_files(yard, job) for job in [array, *jobs])
    assert has_files(yard, f"{other}_0")
    assert ask(yard, ANA, programs.FREE_STORAGE, jobs=[other]).freeing == 0
    assert not has_files(yard, f"{other}_0")


def test_an_array_that_has_not_ended_is_not_freed(yard):
    array = yard.submit(60, array="0-999%1")
    yard.advance(90)
    for job in (array, f"{array}_1", f"{array}_999"):
        with pytest.raises(PodyardError, match="has not ended"):
            yard.ask(programs.FREE_STORAGE, jobs=[job])
    yard.ask(api.STOP, id=array)
    yard.ask(programs.FREE_STORAGE, jobs=[f"{array}_999"])
    with pytest.raises(PodyardError, match="has no job"):
        yard.ask(programs.FREE_STORAGE, jobs=[f"{array}_1000"])
    assert has_files(yard, f"{array}_0")


def test_a_shared_secret_goes_only_when_it_is_named_as_shared(yard):
    for shared in (True, False):
        ask(yard, ANA, secrets.SET, name="hub", variables={"TOKEN": "a"}, shared=shared)
    ask(yard, ANA, secrets.REMOVE, name="hub")
    for caller in (ANA, ADMIN):
        with pytest.raises(PodyardError, match="add --shared"):
            ask(yard, caller, secrets.REMOVE, name="hub")
    assert [each.shared for each in ask(yard, BEN, secrets.LIST).secrets] == [True]


def test_what_is_kept_is_freed_only_by_its_own_id_and_on_purpose(yard):
    def have_files(array):
        jobs = [yard.job(each) for each in (array, f"{array}_0", f"{array}_1")]
        return [job.kept or job.expires_at is not None for job in jobs]

    whole, in_part = run(yard, ANA, array="0-1"), run(yard, ANA, array="0-1")
    yard.advance(10)
    for job in (whole, f"{in_part}_1"):
        assert ask(yard, ANA, api.KEEP, id=job).kept
        with pytest.raises(PodyardError, match=f"{job} is kept"):
            ask(yard, ANA, programs.FREE_STORAGE, jobs=[in_part, job])
    assert have_files(whole) == have_files(in_part) == [True, True, True]

    ask(yard, ANA, programs.FREE_STORAGE, jobs=[whole, in_part], kept=True)
    assert (have_files(whole), have_files(in_part)) == ([False] * 3, [False, False, True])
    ask(yard, ANA, programs.FREE_STORAGE, jobs=[f"{in_part}_1"], kept=True)
    assert have_files(in_part) == [False] * 3
