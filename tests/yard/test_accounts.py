import csv
import io
import json
import signal
import subprocess

import pytest

from real_yard import PODYARD, sleep
from terminal import Screen


@pytest.mark.heavy
def test_a_statement_an_invoice_and_a_watched_log(yard):
    org = yard.new_org()
    requests = json.dumps([sleep(name="=1+1"), sleep(gpu="h100")])
    ids = [job["id"] for job in yard.json("submit", "-", "--org", org, input=requests)]
    charged = sum(job["charge_ticks"] for job in yard.json("wait", *ids, "--org", org))

    statement = yard.json("statement", "--org", org)
    assert statement["closing_ticks"] == yard.json("balance", "--org", org)["balance_ticks"]
    assert "=1+1" in yard.cli("statement", "--org", org).stdout
    focus = yard.cli("statement", "--format", "focus", "--org", org).stdout
    assert sum(int(r["x_ChargeTicks"] or 0) for r in csv.DictReader(io.StringIO(focus))) == charged
    invoice = yard.json("invoice", statement["month"], "-o", "invoice.html", "--org", org)
    assert invoice["total_ticks"] == charged
    assert "AUD 0.17" in (yard.folder / "invoice.html").read_text()

    first, second = (yard.json("verify", job, "--org", org) for job in ids)
    assert second["extends_log_size"] == first["log_size"]


def test_bash_completes_commands_and_flags(yard):
    script = yard.cli("completion", "bash").stdout

    def offered(*words):
        ask = f"COMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}; _podyard"
        said = subprocess.run(
            ["bash"],
            input=f'{script}\n{ask}; echo "${{COMPREPLY[@]}}"',
            text=True,
            capture_output=True,
        )
        return set(said.stdout.split())

    assert offered("podyard", "stat") == {"status", "statement"}
    assert offered("podyard", "statement", "--fo") == {"--format"}


@pytest.mark.heavy
def test_status_watches_until_ctrl_c(yard):
    org = yard.new_org()
    watching = yard.spawn(PODYARD, "status", "--watch", "--org", org, stdout=subprocess.PIPE)
    assert b"No jobs yet" in watching.stdout.readline()
    yard.cli("submit", "-", "--org", org, input=json.dumps(sleep()))
    assert any(b"succeeded" in line for line in watching.stdout)
    watching.send_signal(signal.SIGINT)
    assert watching.wait() == 130


@pytest.mark.heavy
def test_on_a_terminal_a_booking_a_refund_and_a_debit_ask_first(yard):
    org = yard.new_org()

    def answer(keys, *command):
        with Screen(yard, PODYARD, *command) as screen:
            question = screen.expect("[y/N]")
            screen.type(f"{keys}\n")
            assert screen.process.wait(60) == (0 if keys == "y" else 1)
        return question

    def balance():
        return yard.json("balance", "--org", org)["balance"]

    book = ("book", "--gpu", "t4", "--start", "now", "--for", "2h", "--org", org)
    assert yard.json(*book, "--quote")["charge"] == "6.700000"
    assert "Nothing is booked" in yard.cli(*book, "--quote").stderr
    assert "AUD 6.700000" in answer("n", *book)
    assert (yard.json("bookings", "--org", org), balance()) == ([], "100.000000")
    answer("y", *book)
    (booking,) = yard.json("bookings", "--org", org)
    assert yard.refusal("admin", "refund", booking["id"], status=1)[0] == "in_use"
    (stopped,) = yard.json("admin", "stop", booking["id"])
    assert stopped["reason"].startswith("Stopped by operator. It is refunded for")
    for keys in "ny":
        assert f"refund AUD {stopped['charge']}" in answer(keys, "admin", "refund", booking["id"])
    assert yard.refusal("admin", "refund", booking["id"], status=1)[0] == "already_exists"

    debit = ("admin", "debit", org, "40", "--reason", "a slip \x1b[2J")
    for keys in "ny":
        assert "a balance of 60.000000" in answer(keys, *debit)
    with Screen(yard, PODYARD, *debit, "--yes") as screen:
        screen.expect(f"Debited AUD 40.000000 from {org}")
        assert screen.process.wait(60) == 0
    assert yard.refusal(*debit, status=1)[0] == "insufficient_credit"
    assert balance() == "20.000000"
    assert "a slip \\x1b[2J" in yard.cli("statement", "--org", org).stdout

    table = yard.cli("admin", "usage", "--by", "user", "--format", "csv").stdout
    (row,) = (each for each in csv.DictReader(io.StringIO(table)) if each["org"] == org)
    assert (row["user"], row["charge_ticks"]) == ("admin", "0")
    assert float(row["device_hours"]) > 0
    assert org in yard.cli("admin", "usage").stdout
    yard.assert_audit_is_clean()
