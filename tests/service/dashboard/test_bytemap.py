import struct

import pytest

from service.dashboard.bytemap import ByteMap, Span, byte_maps
from service.dashboard.file_lengths import Length
from tests.auditing import analyse

# Three layers of 16 bytes each.
GRAPH = "7767517\n4 4\nInput in 0 1 v0 0=1 1=1 2=4\n" + "".join(
    f"Bias b{n} 1 1 v{n} v{n + 1} 0=4\n" for n in range(3)
)
WEIGHTS = struct.pack("<12f", *range(1, 13))


@pytest.fixture
def map_of(tmp_path):
    def make(weights, graph=GRAPH):
        (tmp_path / "net.param").write_text(graph)
        (tmp_path / "net.bin").write_bytes(weights)
        (found,) = byte_maps(analyse({path.name: path for path in tmp_path.iterdir()}))
        return found

    return make


def test_a_valid_file_is_its_layers_end_to_end(map_of):
    found = map_of(WEIGHTS)
    assert [(s.name, s.start, s.end) for s in found.drawn] == [("b0", 0, 16), ("b1", 16, 32), ("b2", 32, 48)]
    assert not found.has_error


def test_a_truncated_file_shows_the_layer_in_which_it_ends(map_of):
    found = map_of(WEIGHTS[:20])
    assert (found.size, found.missing, found.extent, found.first_short) == (20, 28, 48, 1)
    assert [layer.has_error for layer in found.layers] == [False, True, False]


def test_the_full_size_is_only_a_guess_where_a_type_tag_was_lost(map_of):
    tagged = GRAPH.replace("Bias b2 1 1 v2 v3 0=4", "InnerProduct b2 1 1 v2 v3 0=1 2=4")
    assert map_of(WEIGHTS[:20], tagged).is_estimate
    assert not map_of(WEIGHTS[:20]).is_estimate


def test_bytes_that_no_layer_reads_are_left_over(map_of):
    found = map_of(WEIGHTS + b"\1" * 7)
    assert (found.left_over, found.missing, found.extent) == (7, 0, 55)


def test_layers_too_thin_to_see_are_drawn_as_one(map_of):
    found = map_of(WEIGHTS + b"\1" * 100_000)
    assert [(span.start, span.end, span.layers) for span in found.drawn] == [(0, 48, 3)]


def test_a_tensor_that_goes_on_in_the_next_shard_is_not_short():
    tensor = {"name": "w", "node": None, "file": "shard1", "offset": 0, "bytes": 64, "fingerprint": "read"}
    tensor["dtype"] = "float32"
    (found,) = byte_maps({"files": [{"path": "shard1", "bytes": 40}], "tensors": [tensor], "findings": []})
    assert (found.missing, found.extent) == (0, 40)


def test_the_layers_are_gone_through_once_however_often_the_extent_is_asked_for():
    class Counted(list):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return super().__iter__()

    layers = Counted(Span(f"w{n}", None, n, n + 1, False) for n in range(50))
    found = ByteMap("f", 50, layers, Length(), False, False)
    assert ({found.extent for _ in range(9)}, layers.passes) == ({50}, 1)
