import pytest

from podyard.base.errors import PodyardError
from podyard_gateway.http.certificate import Https
from web_certificates import write_certificate


def check(host, certificate, key):
    return Https(host, "127.0.0.1", 8443, certificate, key).context()


@pytest.mark.parametrize(
    ("named", "host", "fits"),
    [
        ("yard.lab.example", "Yard.Lab.example", True),
        ("*.lab.example", "yard.lab.example", True),
        ("*.lab.example", "a.yard.lab.example", False),
        ("*.lab.example", "lab.example", False),
        ("::1", "0::1", True),
        ("*.0.0.1", "127.0.0.1", False),
        ("yard.lab.example", "yard", False),
    ],
)
def test_a_certificate_must_name_the_host(tmp_path, named, host, fits):
    files = write_certificate(tmp_path, named)
    if fits:
        assert check(host, *files)
    else:
        with pytest.raises(PodyardError) as refusal:
            check(host, *files)
        assert f"is for {named}, and not for {host}." in refusal.value.message


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ({"days": (-90, -1)}, r"web.pem expired at \d{4}-"),
        ({"days": (1, 90)}, "web.pem is not valid until"),
        ({"passphrase": b"words"}, "web.key has a passphrase"),
    ],
)
def test_a_flaw_is_named(tmp_path, flaw, cause):
    with pytest.raises(PodyardError, match=cause):
        check("yard", *write_certificate(tmp_path, "yard", **flaw))


def test_the_wrong_files_are_named(tmp_path):
    certificate, key = write_certificate(tmp_path, "yard")
    _, other_key = write_certificate(tmp_path / "other", "yard")
    for files, cause in [
        ((certificate, other_key), "is not the key of"),
        ((key, certificate), "web.key holds no certificate"),
        ((certificate, certificate), "web.pem holds no private key"),
        ((tmp_path / "absent", key), "Cannot read .*absent"),
    ]:
        with pytest.raises(PodyardError, match=cause):
            check("yard", *files)
