import pytest

from podyard.errors import PodyardError
from podyard.messages import events as ev
from podyard.messages.api import BALANCE, LIST_ORGS, OPERATOR, Caller
from podyard_gateway.relay import Relay
from podyard_gateway.tokens import Tokens, Users

READER = Caller("demo", "reader", "viewer")


@pytest.fixture
def users():
    known = Users()
    known.apply(ev.UserAdded("demo", "admin", "admin", "first key"))
    known.apply(ev.UserAdded("demo", "reader", "viewer", "second key"))
    return known


def refusal(tokens, token, now=0):
    with pytest.raises(PodyardError) as caught:
        tokens.holder(token, now)
    assert caught.value.code == "unauthenticated"
    return caught.value.message


@pytest.mark.parametrize("caller", [READER, OPERATOR])
def test_a_token_names_its_holder_until_it_expires(users, caller):
    tokens = Tokens(b"secret", users)
    token = tokens.issue(caller, expiry=100)
    assert tokens.holder(token, now=99) == caller
    assert "expired" in refusal(tokens, token, now=100)


def test_a_changed_token_or_another_yards_is_refused(users):
    tokens = Tokens(b"secret", users)
    token = tokens.issue(READER, expiry=100)
    for old, new in [("reader", "admin"), (".100.", ".900."), ("demo.reader", ".operator")]:
        refusal(tokens, token.replace(old, new))
    for text in ("", "é", token[:-1], Tokens(b"other", users).issue(READER, 100)):
        refusal(tokens, text)


def test_a_removed_users_token_stays_dead_when_the_name_is_used_again(users):
    tokens = Tokens(b"secret", users)
    token = tokens.issue(READER, expiry=100)
    users.apply(ev.UserRemoved("demo", "reader"))
    assert "removed" in refusal(tokens, token)
    users.apply(ev.UserAdded("demo", "reader", "viewer", "third key"))
    refusal(tokens, token)


async def test_only_the_operator_is_relayed_beyond_one_org():
    user, operator = Relay(None, READER), Relay(None, OPERATOR)
    assert user.within("demo") is user
    assert operator.within("lab").caller == Caller("lab", "operator", "admin")
    with pytest.raises(PodyardError, match="not 'lab'"):
        user.within("lab")
    with pytest.raises(PodyardError, match="Only the yard's operator"):
        await user.ask(LIST_ORGS, None)
    with pytest.raises(PodyardError, match="a token of the org"):
        await operator.ask(BALANCE, None)
