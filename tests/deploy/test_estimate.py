import json

import pytest

from podyard_cli.main import main


@pytest.fixture
def estimate(monkeypatch, capfd, tmp_path):
    monkeypatch.setenv("PODYARD_HOME", str(tmp_path))

    def run(words):
        monkeypatch.setattr("sys.argv", ["podyard", "estimate", *words.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capfd.readouterr().out
        return ended.value.code, json.loads(printed) if "--json" in words else printed

    return run


def test_it_compares_time_cost_and_efficiency(estimate):
    words = "matmul 65536x65536x65536 --gpu l4,v5p-8 --gpu v5p-16384"
    status, (too_small, few, many) = estimate(f"{words} --json")
    assert (status, too_small["error"]["code"], many["devices"]) == (0, "out_of_memory", 8192)
    assert few["modelled_s"] > 100 * many["modelled_s"]
    assert 1 > few["efficiency"] > 0.8 > many["efficiency"]
    assert (few["limit"], many["limit"]) == ("compute", "link")
    assert float(few["cost"]) == pytest.approx(4 * 7.10 / 3600 * few["modelled_s"], rel=1e-2)
    assert "too little memory" in estimate(words)[1]


def test_each_collective_has_a_time(estimate):
    def modelled_s(kind):
        return estimate(f"{kind} 1GiB --gpu v5p-128 --json")[1]["modelled_s"]

    halves = modelled_s("reduce-scatter") + modelled_s("all-gather")
    assert modelled_s("all-reduce") == pytest.approx(halves, rel=0.01)
    assert modelled_s("all-to-all") > 0


def test_a_pointwise_convolution_is_a_matmul(estimate):
    _, convolution = estimate("conv2d 8x32x32x512 1x1x512x256 --gpu v6e-1 --json")
    _, product = estimate("matmul 8192x256x512 --gpu v6e-1 --json")
    assert convolution["modelled_s"] == product["modelled_s"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("matmul 64x64 --gpu l4", 2, "MxNxK"),
        ("matmul 1x1x1 --gpu h100:12", 2, "8 or 16"),
        ("matmul 1x1x1 --gpu l4 --items 1.5", 2, "whole number"),
        ("matmul 1x1x1 --gpu any", 2, "Name a type"),
        ("matmul 200000x200000x200000 --gpu v5p-8", 1, "smallest slice that would fit is v5p-16"),
        ("conv2d 1x4x4x3 3x3x4x8 --gpu l4", 2, "3 channels"),
        ("all-reduce lots --gpu l4:2", 2, "not a size"),
        ("all-reduce 100GiB --gpu h100:8", 1, "h200"),
    ],
)
def test_bad_input_is_named(estimate, words, status, message):
    code, document = estimate(f"{words} --json")
    assert (code, message in document["error"]["message"]) == (status, True), document
