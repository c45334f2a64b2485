import re

import pytest

from console_browser import browser, expect, scrolls_sideways, shrink_to_a_phone, sign_in

pytestmark = pytest.mark.heavy


def test_volumes_and_the_names_of_secrets_are_listed(yard, sign_in, expect, tmp_path):
    org = yard.new_org()
    page = sign_in(yard, "--org", org)
    shrink_to_a_phone(page)
    page.get_by_role("link", name="Storage").click()
    expect(page.get_by_text("None yet")).to_have_count(2)

    (tmp_path / "words.txt").write_bytes(b"x" * 2048)
    yard.cli("volume", "create", "corpus", "--shared", "--org", org)
    yard.cli("volume", "put", "corpus", tmp_path / "words.txt", "--org", org)
    yard.cli("secret", "set", "HF_TOKEN", "--org", org, input="hunter2")
    expect(page.locator("tbody tr")).to_have_text(
        [re.compile("corpus.*shared.*1 file.*read and write"), re.compile("HF_TOKEN.*HF_TOKEN")]
    )
    assert not scrolls_sideways(page)
