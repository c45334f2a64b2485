import textwrap

import pytest

from podyard.base.errors import PodyardError
from podyard.bus.credentials import Credentials, Kind, NKey

KEY = NKey(Kind.USER, b"u" * 32)
CA = f"-----BEGIN CERTIFICATE-----\n{'A' * 64}\nBBB=\n-----END CERTIFICATE-----\n"
JWT = NKey(Kind.ACCOUNT, b"a" * 32).issue(KEY.public, "ada", "user", {})
WHOLE = Credentials(JWT, KEY, CA, "tls://lab:4222", "https://lab:8443", "yard+1+key")

PASTED = {
    "as it is": lambda text: text,
    "wrapped": lambda text: "\n".join(textwrap.fill(line, 76) for line in text.split("\n")),
    "in a message": lambda text: f"Hi: here it is\n```\n{text}```\nCheers\n",
    "indented": lambda text: textwrap.indent(text, "    "),
    "quoted": lambda text: textwrap.indent(text, "> "),
    "double-spaced": lambda text: text.replace("\n", "\r\n\r\n"),
    "with hard spaces": lambda text: text.replace(": ", ":\N{NO-BREAK SPACE}"),
}


@pytest.mark.parametrize("how", PASTED)
def test_a_pasted_file_is_the_same_credentials(how):
    assert Credentials.parse(PASTED[how](WHOLE.text), "ada.creds") == WHOLE


@pytest.mark.parametrize(
    "text", [WHOLE.text[:-40], WHOLE.text * 2, ""], ids=["cut", "two", "empty"]
)
def test_any_other_is_called_damaged(text):
    with pytest.raises(PodyardError, match="damaged"):
        Credentials.parse(text, "ada.creds")
