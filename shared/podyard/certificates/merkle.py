"""The Merkle tree of RFC 6962: growing it, proving things about it, and checking the proofs."""

from collections.abc import Callable, Sequence
from hashlib import sha256

Nodes = Callable[[int, int], bytes]
"""The hash of the complete subtree of 2**level leaves that is `index`th from the left."""


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\0" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def append(frontier: list[bytes], size: int, leaf: bytes) -> list[bytes]:
    """Add a leaf to a tree of `size`, and return the subtrees that it completes, by level.

    `frontier` holds the roots of the tree's complete subtrees, largest first.
    """
    completed = [leaf]
    while size & 1:
        completed.append(node_hash(frontier.pop(), completed[-1]))
        size >>= 1
    frontier.append(completed[-1])
    return completed


def root(nodes: Nodes, size: int) -> bytes:
    return _subtree(nodes, 0, size) if size else sha256().digest()


def inclusion_proof(nodes: Nodes, index: int, size: int) -> list[bytes]:
    """The leaf's siblings, from the bottom up."""
    proof, start, end = [], 0, size
    while end - start > 1:
        middle = _split(start, end)
        if index < middle:
            proof.append(_subtree(nodes, middle, end))
            end = middle
        else:
            proof.append(_subtree(nodes, start, middle))
            start = middle
    return proof[::-1]


def consistency_proof(nodes: Nodes, old_size: int, size: int) -> list[bytes]:
    proof, start, end = [], 0, size
    while end != old_size:
        middle = _split(start, end)
        if old_size <= middle:
            proof.append(_subtree(nodes, middle, end))
            end = middle
        else:
            proof.append(_subtree(nodes, start, middle))
            start = middle
    if start:  # Otherwise this subtree is the old tree, whose root the verifier has.
        proof.append(_subtree(nodes, start, end))
    return proof[::-1]


def proves_inclusion(
    leaf: bytes, index: int, size: int, proof: Sequence[bytes], tree_root: bytes
) -> bool:
    sides = _sides(index, size - 1)
    if not 0 <= index < size or len(proof) != len(sides) or len(leaf) != 32:
        return False
    climbed = leaf
    for sibling, on_the_left in zip(proof, sides, strict=True):
        climbed = node_hash(sibling, climbed) if on_the_left else node_hash(climbed, sibling)
    return climbed == tree_root


def proves_consistency(
    old_size: int, size: int, proof: Sequence[bytes], old_root: bytes, new_root: bytes
) -> bool:
    """Whether the tree of `size` begins with the very leaves of the tree of `old_size`."""
    if not 0 < old_size < size:
        return 0 < old_size == size and not proof and old_root == new_root
    # The climb starts from the largest complete subtree that ends the old tree.
    level = (old_size & -old_size).bit_length() - 1
    path = [old_root, *proof] if old_size == 1 << level else proof
    sides = _sides((old_size - 1) >> level, (size - 1) >> level)
    if len(path) != len(sides) + 1:
        return False
    old = new = path[0]
    for sibling, on_the_left in zip(path[1:], sides, strict=True):
        if on_the_left:
            old, new = node_hash(sibling, old), node_hash(sibling, new)
        else:
            new = node_hash(new, sibling)
    return old == old_root and new == new_root


def _sides(index: int, last: int) -> list[bool]:
    """For each sibling on the way from a node to the root, whether it stands on the left."""
    sides = []
    while last > 0:
        if index & 1 or index < last:
            sides.append(bool(index & 1))
        index, last = index >> 1, last >> 1
    return sides


def _split(start: int, end: int) -> int:
    """The left side takes the largest power of two below the number of leaves."""
    return start + (1 << (end - start - 1).bit_length() - 1)


def _subtree(nodes: Nodes, start: int, end: int) -> bytes:
    leaves = end - start
    if leaves.bit_count() == 1:
        return nodes(leaves.bit_length() - 1, start // leaves)
    middle = _split(start, end)
    return node_hash(_subtree(nodes, start, middle), _subtree(nodes, middle, end))
