"""Against the published vectors of transparency-dev/merkle, C2SP and DSSE."""

import json
from base64 import b64decode

import pytest

from podyard.certificates import merkle
from podyard.certificates.notes import Checkpoint, LogKey
from podyard.certificates.signing import pae


@pytest.fixture
def read(public_data):
    return lambda name: (public_data / "vectors" / name).read_text()


def cases(text):
    for name, case in json.loads(text).items():
        yield name, case, [b64decode(node) for node in case["proof"] or ()]


def grow(entries):
    nodes, frontier = {}, []
    for size, entry in enumerate(entries):
        for level, node in enumerate(merkle.append(frontier, size, merkle.leaf_hash(entry))):
            nodes[level, size >> level] = node
    return lambda level, index: nodes[level, index]


def test_inclusion(read):
    for name, case, proof in cases(read("transparency-dev-merkle/inclusion.json")):
        leaf, root = b64decode(case["leafHash"] or ""), b64decode(case["root"] or "")
        proved = merkle.proves_inclusion(leaf, case["leafIdx"], case["treeSize"], proof, root)
        assert proved != case["wantErr"], name


def test_consistency(read):
    for name, case, proof in cases(read("transparency-dev-merkle/consistency.json")):
        roots = (b64decode(case[root] or "") for root in ("root1", "root2"))
        proved = merkle.proves_consistency(case["size1"], case["size2"], proof, *roots)
        assert proved != case["wantErr"], name


def test_roots(read):
    known = json.loads(read("transparency-dev-merkle/roots.json"))
    nodes = grow(map(bytes.fromhex, known["leaf_inputs_hex"]))
    assert [merkle.root(nodes, size).hex() for size in range(9)] == known["root_hex_by_tree_size"]


def test_every_proof_that_we_make_is_accepted():
    nodes = grow(bytes([n]) for n in range(40))
    for size in range(1, 41):
        root = merkle.root(nodes, size)
        for n in range(size):
            proof = merkle.inclusion_proof(nodes, n, size)
            assert merkle.proves_inclusion(nodes(0, n), n, size, proof, root)
            proof = merkle.consistency_proof(nodes, n + 1, size)
            assert merkle.proves_consistency(n + 1, size, proof, merkle.root(nodes, n + 1), root)


def test_signed_notes(read):
    key = LogKey.parse(read("c2sp/signed-note-example.vkey"))
    note = read("c2sp/signed-note-example.note")
    assert key.open_note(note) == note.partition("\n")[0] + "\n"
    with pytest.raises(ValueError, match="is wrong"):
        key.open_note("X" + note)
    assert Checkpoint.parse(read("c2sp/checkpoint-example.txt")).size == 20852163


def test_the_signed_bytes_of_dsse(read):
    known = json.loads(read("dsse/hello-world.json"))
    assert pae(known["payloadType"], known["body"].encode()) == known["pae"].encode()
