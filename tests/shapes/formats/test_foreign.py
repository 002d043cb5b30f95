import gzip

import pytest

import doobridge as db

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0f3c\nsize 4821\n"


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        *[(f"a.{suffix}", POINTER, "Git LFS pointer") for suffix in ("tps", "ply", "npz", "xlsx")],
        ("a.ckpt", "Version 5\nStratovan Checkpoint (TM)\n[Landmarks]\n0: 1 2 3\n", "Checkpoint"),
        ("a.txt", "Version 5\r\nStratovan Checkpoint (TM)\r\n1 2 3\r\n", "Checkpoint"),
        ("a.csv", "\n<!DOCTYPE html>\n<p>1 2</p>", "web page"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "Office file"),
        ("a.RData", gzip.compress(b"RDX3\n"), "R's own data"),
        ("a.csv", gzip.compress(b"1,2\n"), "compressed"),
        ("a.morphoj", "<?xml version='1.0'?>", "MorphoJ project"),
        ("a.am", b"# Avizo BINARY-LITTLE-ENDIAN 2.1\n\0", "binary Amira"),
    ],
    ids=lambda value: value[:8] if isinstance(value, str) else "",
)
def test_a_known_file_is_refused_by_its_name(read, tmp_path, name, content, what):
    with pytest.raises(db.InputError, match=f"{name}: this is .*{what}"):
        read(content, name)
    with pytest.raises(db.InputError, match=f"{name}: this is .*{what}"):
        read("1.5 2\n3 4\n", "good.txt", metadata=tmp_path / name)
