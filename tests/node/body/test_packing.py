import pytest

from node.blobs import BlobStore
from node.body.packing import pack
from node.running import Finished, Output
from protocol import limits
from protocol.blobs import Blob
from protocol.codec import encode


def finished(folder, contents):
    outputs = [Output(path, folder / str(n), False) for n, path in enumerate(contents)]
    for output in outputs:
        output.source.write_bytes(contents[output.path])
    stream = bytes(limits.INLINE_OUTPUT)
    return Finished(1, 0, "e" * limits.TEXT, False, 0.1, stream, stream, False, outputs)


async def test_small_files_travel_inside_the_result(tmp_path):
    store = BlobStore(tmp_path / "blobs")
    small, large = b"s" * limits.INLINE_OUTPUT, b"l" * (limits.INLINE_OUTPUT + 1)
    outcome = finished(tmp_path, {"empty": b"", "large": large, "small": small})
    result = await pack(outcome, lambda source: store.add_file("out", source))
    empty, blob, inline = (file.content for file in result.files)
    assert (empty, store.path("out", blob.digest).read_bytes(), inline) == (b"", large, small)
    assert [path.name for path in tmp_path.iterdir()] == ["blobs"]


@pytest.mark.parametrize(
    ("path", "most"), [(4, limits.BATCH // 2), (limits.PATH, limits.BATCH * 5 // 4)]
)
async def test_the_largest_result_is_well_short_of_a_violation(tmp_path, path, most):
    async def shelve(source):
        return Blob("0" * 64, source.stat().st_size)

    paths = (f"{n:0{path}}" for n in range(limits.OUTPUT_FILES))
    outcome = finished(tmp_path, dict.fromkeys(paths, bytes(limits.INLINE_OUTPUT)))
    result = await pack(outcome, shelve)
    assert len(result.files) == limits.OUTPUT_FILES
    assert len(encode(result)) <= result.wire_size() < most
