import tracemalloc
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from audit.analysis import analyse_model
from audit.diff.values import compare_values, measuring, search, source
from parsers.model import Model
from parsers.paths import find_models
from tests.audit.diff_values.comparing import compared, in_memory, is_same, normal, outline, relative
from tests.audit.models import save_safetensors, tensor
from tests.auditing import write_files


def layers(count=6, seed=0):
    return {f"l{n}.weight": normal(48, 32, seed=100 * seed + n) for n in range(count)}


def exported(arrays, edit=np.transpose):
    return {f"MatMul_{900 - n}": edit(array) for n, array in enumerate(arrays.values())}


@pytest.mark.parametrize("shape", [(6, 5, 3, 3), (4, 4, 4, 4), (40, 40)])
def test_every_order_of_axes_is_seen_through_with_and_without_names(shape):
    kernel = normal(*shape)
    for axes in list(permutations(range(len(shape))))[1:]:
        moved = kernel.transpose(axes)
        assert outline(compared({"w": kernel}, {"w": moved})) == {("w", "w"): "converted transposed"}
        flat = moved.astype(np.float16).ravel()
        assert outline(compared({"w": kernel}, {"x": flat})) == {("w", "x"): "converted cast transposed"}
    assert is_same(compared({"x": flat}, {"w": kernel}))


@pytest.mark.parametrize("axes", [(0, 2, 1, 3, 4), (0, 2, 3, 4, 1)])
def test_a_grouped_transposed_convolution_is_transposed_within_its_groups(axes):
    kernel = normal(2 * 4, 5, 3, 3)
    moved = kernel.reshape(2, 4, 5, 3, 3).transpose(axes)
    moved = moved.reshape(2 * 5, *moved.shape[2:])
    assert outline(compared({"w": kernel}, {"x": moved})) == {("w", "x"): "converted transposed"}
    assert is_same(compared({"x": moved}, {"w": kernel}))


def test_a_sparse_square_matrix_is_still_found_to_be_transposed():
    sparse = np.zeros((200, 200), np.float32)
    sparse[3, 150:153] = 1, 2, 3
    assert outline(compared({"w": sparse}, {"w": sparse.T})) == {("w", "w"): "converted transposed"}


@pytest.mark.parametrize(
    "edit", [lambda k: k[::-1], lambda k: k[:, ::-1], lambda k: k[[1, 0, *range(2, 16)]]]
)
def test_reordered_channels_have_changed(edit):
    kernel = normal(16, 3, 3, 3)
    (row,) = compared({"w": kernel}, {"w": edit(kernel)})["tensors"]
    assert (row["status"], row["conversions"]) == ("changed", [])
    assert row["error"]["relative"] == pytest.approx(relative(kernel, edit(kernel)), rel=1e-4)


def test_renamed_tensors_keep_their_status():
    before = layers(2) | {"l0.bias": np.zeros(48, np.float32), "l1.bias": normal(3)}
    after = {f"module.{name}": array for name, array in before.items()}
    after["module.l1.bias"] = normal(3, seed=1)
    found = compared(before, after)
    assert [(t["status"], t["renamed"]) for t in found["tensors"]] == [
        ("changed", True),
        *[("same", True)] * 3,
    ]


@pytest.mark.parametrize(
    "edit",
    [lambda w: w * 100, lambda w: w + normal(32, 48, std=0.005), lambda w: w * np.float32([100] + [1] * 47)],
    ids=["scaled", "tuned", "one channel"],
)
def test_a_wrong_weight_is_paired_without_its_name_and_ranks_first(edit):
    before = layers()
    after = exported(before, lambda w: w.T.astype(np.float16))
    after["MatMul_897"] = edit(before["l3.weight"].T)
    found = compared(before, after)
    assert (found["tensors"][0]["after"], found["tensors"][0]["status"]) == ("MatMul_897", "changed")
    assert found["layers"][0]["layer"] == "l3"
    assert found["layers"][0]["error"]["relative"] == pytest.approx(
        relative(before["l3.weight"].T, after["MatMul_897"]), rel=1e-4
    )


def test_unrelated_models_are_not_paired_by_values():
    found = compared(layers(30), exported(layers(30, seed=1)))
    assert (found["counts"]["added"], found["counts"]["removed"]) == (30, 30)
    assert (found["lineage"]["relation"], found["error"]) == ("unrelated", None)


def test_many_tensors_are_paired_without_comparing_all_with_all(monkeypatch):
    monkeypatch.setattr(search, "_ALL_PAIRS", 10)
    before = layers(60)
    found = compared(before, exported(before, lambda w: (w.T + normal(32, 48, std=0.005)).astype(np.float16)))
    assert set(outline(found)) == set(zip(before, exported(before), strict=True))


def test_shifted_names_are_followed_and_swapped_tensors_have_changed():
    a, b, c = layers(3).values()
    shifted = compared({"n1": a, "n2": b}, {"n1": c, "n2": a, "n3": b})
    assert outline(shifted) == {("n1", "n2"): "same", ("n2", "n3"): "same", (None, "n1"): "added"}
    swapped = compared({"q": a, "k": b}, {"q": b, "k": a})
    assert outline(swapped) == {("q", "q"): "changed", ("k", "k"): "changed"}


@pytest.mark.parametrize("edit", [{"head.bias": normal(2, seed=1)}, {"lora_A.weight": normal(2, 4)}])
def test_a_model_with_one_small_trained_part_is_not_the_same(edit):
    before = layers() | {"head.bias": normal(2)}
    assert compared(before, before | edit)["lineage"]["relation"] == "shared-tensors"


def test_an_export_may_lack_a_small_layer_but_not_a_part_of_one():
    kept = layers() | {"l0.bias": normal(48)}
    before = kept | {"pooler.weight": normal(4, 4), "position_ids": np.arange(512)}
    found = compared(before, in_memory(kept, "onnx"))
    assert (is_same(found), found["counts"]["removed"], found["left_out"]["before"]) == (
        True,
        1,
        ["position_ids"],
    )
    assert not is_same(compared(before, in_memory(layers(), "onnx")))
    assert not is_same(compared(before, in_memory(kept | {"head.weight": normal(2, 4)}, "onnx")))


def test_the_overall_error_counts_equal_tensors_too():
    before = layers(3)
    after = before | {"l1.weight": before["l1.weight"] * 2}
    expected = relative(*(np.stack(list(side.values())) for side in (before, after)))
    assert compared(before, after)["error"]["relative"] == pytest.approx(expected, rel=1e-4)


def test_a_resized_tensor_has_changed_and_has_no_error():
    (row,) = compared({"w": normal(4, 8)}, {"w": normal(5, 8)})["tensors"]
    assert (row["status"], row["error"], row["note"]) == ("changed", None, "[4, 8] to [5, 8]")


PARTS = {
    f"a.{name}.weight": normal(rows, 32, seed=n)
    for n, (name, rows) in enumerate([("q", 32), ("k", 8), ("v", 8)])
}
BIASES = {"a.q.bias": normal(32), "a.k.bias": np.zeros(8, np.float32), "a.v.bias": normal(8)}


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_fused_and_split_projections_are_the_same_weights(turn):
    fused = {
        "qkv.weight": turn(np.concatenate(list(PARTS.values()))),
        "qkv.bias": np.concatenate(list(BIASES.values())),
    }
    for sides, step in (((PARTS | BIASES, fused), "fused"), ((fused, PARTS | BIASES), "split")):
        found = compared(*sides)
        assert is_same(found)
        assert [text.split()[:2] for text in outline(found).values()] == [["converted", step]] * 6


@pytest.mark.parametrize("wrong", [PARTS["a.k.weight"] * 1.01, normal(8, 32, seed=9)])
def test_a_wrong_part_of_a_fused_tensor_is_named(wrong):
    found = compared(PARTS, {"qkv": np.concatenate(list((PARTS | {"a.k.weight": wrong}).values()))})
    assert [(t["layer"], t["status"]) for t in found["tensors"] if t["status"] != "converted"] == [
        ("a.k", "changed")
    ]


def test_a_part_that_nothing_accounts_for_is_added():
    found = compared(PARTS, {"qkv": np.concatenate([*PARTS.values(), normal(8, 32, seed=9)])})
    assert (is_same(found), found["tensors"][0]["status"], found["tensors"][0]["elements"]) == (
        False,
        "added",
        256,
    )


def test_experts_are_found_in_a_stack_with_gate_and_up_side_by_side():
    experts = {
        f"e{n}.{part}.weight": normal(24, 16, seed=2 * n + m)
        for n in range(4)
        for m, part in enumerate(["gate", "up"])
    }
    stack = np.stack(list(experts.values())).reshape(4, 48, 16).transpose(0, 2, 1)
    found = compared(experts, {"gate_up": stack.astype(ml_dtypes.bfloat16)})
    assert (is_same(found), set(outline(found).values())) == (True, {"converted cast fused transposed"})


def test_tied_weights_may_be_stored_once_or_twice():
    once = {"embed.weight": normal(64, 16)}
    twice = once | {"head.weight": once["embed.weight"]}
    assert outline(compared(twice, once))["head.weight", "embed.weight"] == "converted tied"
    assert is_same(
        compared(once, in_memory(once | {"MatMul_1": once["embed.weight"].T.astype(np.float16)}, "onnx"))
    )
    assert not is_same(compared(once, once | {"head.weight": once["embed.weight"] * 1.01}))


def test_a_large_strided_tensor_is_read_in_its_logical_order():
    values = normal(600, 500)
    view = replace(tensor("w", values.T.copy()), shape=values.shape, strides=(1, 600))
    strided = Model("pytorch", (), None, (view,))
    assert outline(compared(strided, {"w": values})) == {("w", "w"): "same"}
    assert outline(compared(strided, {"w": values.T})) == {("w", "w"): "converted transposed"}


def test_a_transposed_pair_is_compared_in_tiles_with_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "_TILE", 2**16)
    monkeypatch.setattr(source, "_GAP", 0)
    before = normal(1501, 1403)
    after = before.T.copy()
    after[-1, -1] += 1
    paths = [save_safetensors(tmp_path / name, {"w": array}) for name, array in (("a", before), ("b", after))]
    models, heard = [model for _, model in find_models(paths)], []
    analyses = [analyse_model(model, graphs=False) for model in models]
    tracemalloc.start()
    found = compare_values(*models, *analyses, lambda *progress: heard.append(progress))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found["error"] == pytest.approx({"relative": relative(before, after.T), "max": 1}, rel=1e-4)
    assert peak < before.nbytes / 2
    assert heard == sorted(heard) and heard[0][0] < heard[-1][0] == heard[-1][1] == 2 * before.nbytes


@pytest.mark.parametrize("kept", [20, -100], ids=["header", "data"])
def test_what_a_truncated_file_lacks_is_unreadable(tmp_path, kept):
    path = save_safetensors(tmp_path / "b", layers()) / "model.safetensors"
    path.write_bytes(path.read_bytes()[:kept])
    found = compared(save_safetensors(tmp_path / "a", layers()), path)
    assert (found["unreadable"], is_same(found)) == (["after"], False)
    assert {t["unreadable"] for t in found["tensors"] if t["status"] != "same"} == {True}


def test_parts_that_are_fused_in_the_wrong_order_have_changed():
    q, k, v = PARTS.values()
    found = compared(PARTS, {"qkv": np.concatenate([q, v, k])})
    assert {t["layer"] for t in found["tensors"] if t["status"] == "changed"} == {"a.k", "a.v"}
    assert not is_same(compared(PARTS, {"qkv": np.concatenate([k, q, v])}))
    assert is_same(compared(PARTS, {"kvq": np.concatenate([k, v, q])}))
    experts = {f"experts.{n}.weight": normal(8, 8, seed=n) for n in range(12)}
    assert is_same(compared(experts, {"stack": np.stack(list(experts.values()))}))
    assert not is_same(compared(experts, {"stack": np.stack([experts[name] for name in sorted(experts)])}))


def test_a_copied_layer_in_a_checkpoint_is_added_and_not_tied():
    before = layers(2)
    found = compared(before, before | {"l2.weight": before["l1.weight"]})
    assert (is_same(found), outline(found)[None, "l2.weight"]) == (False, "added")


def test_the_scales_of_a_quantised_checkpoint_are_no_weights():
    path = Path(__file__).parents[2] / "parsers/pytorch/samples"
    found = compared(path / "int8.pt", path / "int8-frozen.pt")
    assert (is_same(found), found["counts"]["removed"]) == (True, 0)
    assert found["elements"]["before"] == found["elements"]["after"]


def test_a_frozen_module_is_the_same_weights_though_it_stores_equal_vectors_once():
    path = Path(__file__).parents[2] / "parsers/pytorch/samples"
    assert is_same(compared(path / "cnn-traced.pt", path / "cnn-frozen.pt"))


@pytest.mark.parametrize("masked", [1, np.finfo(np.float32).min])
def test_an_attention_mask_is_no_weight(masked):
    mask = np.tri(64, dtype=np.float32)[None, None] * masked
    assert is_same(compared(layers() | {"attn.bias": mask}, in_memory(layers(), "onnx")))


def test_an_ncnn_layer_in_int8_is_the_same_weights_unless_a_scale_is_wrong(tmp_path):
    kernel, bias = normal(8, 32), normal(8)
    scales = 127 / np.abs(kernel).max(axis=1)
    codes = np.round(kernel * scales[:, None]).astype(np.int8)
    graph = "7767517\n2 2\nInput x 0 1 x 0=32\nInnerProduct fc 1 1 x y 0=8 1=1 2=256 8=1\n"
    for factor, status in ((1, "converted quantised"), (np.float32([1.1] + [1] * 7), "changed quantised")):
        blobs = (np.uint32(0x000D4B38), codes, bias, scales * factor, np.float32(20))
        write_files(tmp_path, {"m.param": graph, "m.bin": b"".join(blob.tobytes() for blob in blobs)})
        found = compared({"w": kernel, "b": bias}, tmp_path)
        assert outline(found) == {("w", "fc.weight"): status, ("b", "fc.bias"): "same"}
