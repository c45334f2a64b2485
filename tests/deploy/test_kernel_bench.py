import json
import sys
from dataclasses import replace

import pytest

from podyard import PodyardError, kernels, pod
from podyard_cli.measure import bench_kernels
from podyard_loadtest.bench.kernels import built_in, fairness, timing
from podyard_loadtest.bench.kernels.cases import ConvCase, MatmulCase, NetworkCase, read_cases
from podyard_loadtest.bench.kernels.resnet import ResNet18
from podyard_loadtest.bench.kernels.selection import select
from podyard_loadtest.bench.kernels.timing import Contest, Row, Side

PRODUCT, STACK = MatmulCase(2, 3, 4), MatmulCase(2, 3, 4, batch=5)
LAYER = ConvCase(9, 9, 1, 1, 1, 3, 3)
LAYERS = "1x8x9x4 * 3x3x6", "1x8x9x4 * 3x3x6 /1x2 groups 2"


@pytest.fixture
def small(monkeypatch):
    """Small shapes and short turns. The allocator is left alone, as other tests share it."""
    sharded = {
        kind: [replace(case, size=72) for case in cases] for kind, cases in built_in.SHARDED.items()
    }
    monkeypatch.setattr(built_in, "CUBES", [MatmulCase(32, 32, 32)])
    monkeypatch.setattr(built_in, "NETWORKS", [NetworkCase(40)])
    monkeypatch.setattr(built_in, "SHARDED", sharded)
    monkeypatch.setattr(timing, "_BURST_S", 0.001)
    monkeypatch.setattr(timing, "keep_freed_memory", lambda: None)


@pytest.fixture
def no_peers(monkeypatch):
    for name in ("torch", "onnx", "onnxruntime"):
        monkeypatch.setitem(sys.modules, name, None)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "gemm.csv").write_text(
        "m,n,k,a_t,b_t,batch\n20,30,40,0,0,1\n50,1,60,1,0,1\n5,6,7,0,1,3\n"
    )
    (tmp_path / "conv.csv").write_text(
        "w,h,c,n,k,filter_w,filter_h,stride_w,groups\n9,8,4,1,6,3,3,1,1\n9,8,4,1,6,3,3,2,2\n"
    )
    return {"gemm": tmp_path / "gemm.csv", "conv": tmp_path / "conv.csv"}


@pytest.fixture
def bench(small, capsys):
    def run(**options):
        bench_kernels.kernels(**options, rounds=1, json=True)
        return json.loads(capsys.readouterr().out)

    return run


def test_each_shape_has_a_row_and_each_set_a_mean_and_a_worst_shape(bench, files, no_peers):
    results = bench(**files)
    ratios = {(row["shape"], row["threads"]): row["ratio"] for row in results["rows"]}
    products = "20x30x40", "50x1x60 At"
    shapes = *products, "32x32x32", "3 of 5x6x7 Bt", *LAYERS
    assert list(ratios) == [(shape, threads) for shape in shapes for threads in (1, 2)]
    means = results["geometric_means"]
    assert list(means) == ["matmul", "matmul, 1024 and 2048 cubed", "stacks"]
    assert means["matmul"]["2"] ** 2 == pytest.approx(ratios[shapes[0], 2] * ratios[shapes[1], 2])
    ratio, shape = min((ratios[shape, 2], shape) for shape in products)
    assert results["worst"]["matmul"]["2"] == {"shape": shape, "ratio": ratio}
    assert "PyTorch" in results["warnings"][0]


def test_the_tables_are_printed_and_too_few_cores_warned_of(small, files, capsys, monkeypatch):
    monkeypatch.setattr(fairness, "available_cores", lambda: 1)
    bench_kernels.kernels(gemm=files["gemm"], only=["stacks"], threads=[2], rounds=1)
    printed = capsys.readouterr()
    assert printed.out.count("2 THREADS") == printed.out.count("3 of 5x6x7 Bt") == 2
    assert "too few cores" in printed.err


def test_sharded_products_run_on_as_many_threads_as_the_core_alone(bench, monkeypatch):
    meshes, matmul = set(), pod.matmul

    def watched(a, b):
        meshes.add((len(a.shards), a.mesh.threads))
        return matmul(a, b)

    monkeypatch.setattr(pod, "matmul", watched)
    results = bench(only=["sharded"], threads=[3])
    assert meshes == {(8, 3), (64, 3)}
    assert {row["peer"] for row in results["rows"]} == {"the core alone"}
    assert list(results["worst"]) == ["sharded", "sharded, 8 devices", "sharded, 64 devices"]


def test_the_network_is_timed_alone_and_its_missing_peers_are_named(bench, no_peers):
    results = bench(only=["network"], threads=[1])
    assert [(row["shape"], row["peer"]) for row in results["rows"]] == [
        ("ResNet-18 1x40x40x3", None)
    ]
    assert "Install onnxruntime and onnx" in " ".join(results["warnings"])


@pytest.mark.heavy
def test_pytorch_is_a_peer_of_products_stacks_and_layers(bench, files, monkeypatch):
    pytest.importorskip("torch")
    checked, check = set(), timing._check

    def watched(side, contest):
        checked.add(side.name)
        check(side, contest)

    monkeypatch.setattr(timing, "_check", watched)
    results = bench(**files, threads=[1])
    assert checked > {"torch mm", "torch bmm", "torch NCHW", "torch channels_last"}
    (plain,) = (row["ratio"] for row in results["rows"] if row["shape"] == LAYERS[0])
    assert results["geometric_means"]["conv2d, 3x3 at stride 1"]["1"] == pytest.approx(plain)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("module", "library"), [("torch", "PyTorch"), ("onnxruntime", "ONNX Runtime")]
)
def test_each_library_gives_the_networks_logits_and_has_a_ratio(bench, module, library):
    pytest.importorskip(module)
    results = bench(only=["network"])
    assert list(results["geometric_means"][f"network, against {library}"]) == ["1", "2"]
    assert "was not timed" not in " ".join(results["warnings"])


@pytest.mark.heavy
def test_a_way_that_pytorch_has_dropped_is_named_and_the_others_are_timed(bench, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setitem(sys.modules, "torch.utils.mkldnn", None)
    results = bench(only=["network"], threads=[1])
    assert "not timed as torch mkldnn" in " ".join(results["warnings"])
    assert "network, against PyTorch" in results["geometric_means"]


def test_a_wrong_product_is_not_timed(bench, files, monkeypatch):
    monkeypatch.setattr(kernels, "matmul", lambda a, b, threads: a @ b * 1.001)
    with pytest.raises(PodyardError, match="Podyard's result for 20x30x40 is wrong"):
        bench(**files)


def test_wrong_logits_are_not_timed(bench, no_peers, monkeypatch):
    forward = ResNet18.__call__
    monkeypatch.setattr(ResNet18, "__call__", lambda *arguments: forward(*arguments) * 1.001)
    with pytest.raises(PodyardError, match=r"Podyard's result for ResNet-18 \S+ is wrong"):
        bench(only=["network"])


def test_each_library_is_represented_by_its_fastest_side(no_peers, monkeypatch):
    def taking(name, seconds, library=""):
        return Side(name, lambda: seconds, lambda _: exact, library)

    exact = timing.gaussian(1)
    peers = [taking("slow", 8.0, "A"), taking("fast", 1.0, "A"), taking("only", 6.0, "B")]
    contest = Contest("kernel", "shape", 1, exact, lambda _: taking("ours", 2.0), lambda _: peers)
    monkeypatch.setattr(timing, "_burst", lambda run, _: run())
    rows = timing.race(contest, threads=1, rounds=3)
    assert {library: (row.peer, row.ratio) for library, row in rows.items()} == {
        "A": ("fast", 0.5),
        "B": ("only", 3.0),
    }


@pytest.mark.parametrize(("ours", "warned"), [("AVX2", True), ("AVX-512", False)])
def test_a_wider_vector_unit_in_onnx_runtime_is_warned_of(ours, warned, no_peers, monkeypatch):
    monkeypatch.setattr(fairness, "VECTOR_UNIT", ours)
    monkeypatch.setattr(fairness, "get_host_cpu_features", lambda: {"avx512f": True, "avx2": True})
    row = Row("network", "shape", threads=1, call_s=1, gflops=1, peer="ONNX Runtime")
    assert ("this CPU has AVX-512" in " ".join(fairness.warnings([row], 0))) == warned


@pytest.mark.parametrize(
    ("only", "gemm", "conv", "parts"),
    [
        ([], [], [], {"matmul", "stacks", "conv2d", "network", "sharded"}),
        (["network", "matmul"], [], [], {"matmul", "network"}),
        ([], [PRODUCT], [], {"matmul", "conv2d"}),
        ([], [STACK], [], {"matmul", "stacks", "conv2d"}),
        ([], [], [LAYER], {"matmul", "conv2d"}),
        (["matmul"], [PRODUCT, STACK], [], {"matmul"}),
        (["conv2d", "stacks"], [], [LAYER], {"conv2d", "stacks"}),
    ],
)
def test_which_parts_run(only, gemm, conv, parts):
    assert {name.partition(",")[0] for name in select(only, gemm, conv)} == parts


def test_beside_one_file_only_the_assorted_shapes_stand_in_for_the_other():
    assert select([], [PRODUCT], [])["conv2d"] == built_in.ASSORTED_LAYERS
    assert select([], [], [LAYER])["matmul"] == built_in.ASSORTED_PRODUCTS


@pytest.mark.parametrize("part", ["matmul", "conv2d"])
def test_the_headline_counts_every_built_in_shape_once(part):
    sets = select([part], [], [])
    every = sets.pop(part)
    assert set(every) == {case for cases in sets.values() for case in cases}
    assert len(every) == len(set(every))


def test_a_file_of_which_nothing_would_run_is_refused():
    with pytest.raises(PodyardError, match=r"every row of --gemm\. Add --only stacks"):
        select(["matmul"], [STACK], [])
    with pytest.raises(PodyardError, match=r"every row of --conv\. Add --only conv2d"):
        select(["network"], [], [LAYER])


@pytest.mark.parametrize(
    ("kind", "text", "complaint"),
    [
        (ConvCase, "w,h,c,n,k,filter_w,filter_h\n9,9,1,1,1,3,3\n2,2,1,1,1,3,3\n", "does not fit"),
        (MatmulCase, "m,n,k,batch\n1,1,1,1\n1,1,1,0\n", "batch is '0'"),
    ],
)
def test_a_shape_that_cannot_be_is_refused_with_its_line(tmp_path, kind, text, complaint):
    (tmp_path / "shapes.csv").write_text(text)
    with pytest.raises(PodyardError, match=f"line 3.*{complaint}"):
        read_cases(tmp_path / "shapes.csv", kind)
