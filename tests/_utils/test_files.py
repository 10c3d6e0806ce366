import pytest

from fclkit import FclkitError
from fclkit._utils.files import atomic, locked


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "kept").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "kept") as scratch:
        scratch.write_bytes(b"half")
        raise KeyboardInterrupt
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"kept": b"old"}


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FclkitError, match="Could not write"), atomic(tmp_path / "file" / "x"):
        pass


def test_the_lock_clears_what_a_killed_writer_of_that_file_left(tmp_path):
    for name in (".model.123.part", ".model.v2.123.part"):
        (tmp_path / name).touch()
    with locked(tmp_path / "model"):
        assert [path.name for path in tmp_path.glob(".*.part")] == [".model.v2.123.part"]
