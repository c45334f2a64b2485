import io

from podyard.base.units import MIB
from podyard.folders import replicas
from podyard.folders.guarded import GuardedFolder


def test_a_file_that_is_saved_anew_while_it_is_packed_is_named(tmp_path):
    (tmp_path / "still").write_bytes(b"1")
    (model := tmp_path / "model.pt").write_bytes(b"1" * 4 * MIB)

    class Archive(io.BytesIO):
        def write(self, data):
            model.write_bytes(b"2")
            return super().write(data)

    with GuardedFolder(tmp_path) as folder:
        (flaw,) = replicas.pack(folder, Archive(), holes_bytes=0)
    assert flaw.startswith("'model.pt' changed")
