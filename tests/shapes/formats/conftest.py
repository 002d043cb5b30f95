import pytest

import doobridge as db


@pytest.fixture
def read(tmp_path):
    """The shapes of a file with this text, or these bytes."""

    def read(content, name="shapes.txt", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return db.read_shapes(tmp_path / name, **options)

    return read
