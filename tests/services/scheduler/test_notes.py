"""What the reply to a new command says of its defaults."""

import pytest

from podyard.messages import api
from programs import shell
from virtual_yard import VirtualYard


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"gpu": "h100:8"}, []),
        ({"limit_s": None}, ["ended after 1h"]),
        ({"gpu": "h100:16"}, ["runs only on the first"]),
        ({"gpu": "h100:16", "each_host": True}, []),
    ],
)
def test_a_default_that_may_surprise_is_named(fields, words):
    notes = VirtualYard().ask(api.SUBMIT, **shell("true", **fields)).notes
    assert all(each in note for each, note in zip(words, notes, strict=True))


def test_a_job_in_a_booking_has_no_default_limit_to_tell_of():
    yard = VirtualYard()
    request = shell("true", limit_s=None, job={"booking": yard.book("l4", 600, 7200).id})
    assert yard.ask(api.SUBMIT, **request).notes == []
