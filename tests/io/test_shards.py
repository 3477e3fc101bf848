import json

import pytest

import shapegrad as sg

WEIGHT_MAP = {"a": "model-1.safetensors", "é": "model-2.safetensors", "b": "model-1.safetensors"}
EXPECTED = {"a": [1.0], "b": [2.0], "é": [3.0]}


@pytest.fixture
def index(tmp_path):
    sg.save({"a": sg.tensor([1.0]), "b": sg.tensor([2.0])}, tmp_path / "model-1.safetensors")
    sg.save({"é": sg.tensor([3.0]), "a": sg.tensor([-1.0])}, tmp_path / "model-2.safetensors")
    return tmp_path / "model.safetensors.index.json"


def values(path):
    return {name: tensor.tolist() for name, tensor in sg.load(path).items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_an_index_reads_the_same_however_it_was_saved(index, encoding):
    text = json.dumps({"metadata": {"total_size": 12}, "weight_map": WEIGHT_MAP}, indent=2, ensure_ascii=False)
    index.write_text(f"\n{text}\n\n", encoding, newline="\r\n")
    assert values(index) == values(index.parent) == EXPECTED


def test_the_index_names_tied_weights(index):
    index.write_text(json.dumps({"metadata": {"total_size": 12, "head.weight": "é"}, "weight_map": WEIGHT_MAP}))
    assert values(index) == EXPECTED | {"head.weight": [3.0]}


def test_a_shard_that_links_into_a_cache_is_read_there_and_saved_here(index):
    index.write_text(json.dumps({"weight_map": WEIGHT_MAP}))
    (snapshot := index.parent / "snapshot").mkdir()
    for file in index.parent.glob("model*"):
        (snapshot / file.name).symlink_to(f"../{file.name}")
    assert values(snapshot) == EXPECTED
    sg.save({"é": sg.tensor([9.0])}, snapshot / "model-2.safetensors")
    assert (values(index), values(snapshot)) == (EXPECTED, EXPECTED | {"é": [9.0]})


def test_a_folder_without_an_index_needs_one_file(index):
    with pytest.raises(sg.CheckpointError, match="name one of them"):
        sg.load(index.parent)
    (index.parent / "model-2.safetensors").rename(index.parent / "._model-1.safetensors")
    assert values(index.parent) == {"a": [1.0], "b": [2.0]}


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b'{"weight_map": {"a": "model-3.safetensors"}}', "model-3.safetensors cannot be opened: No such file"),
        (b'{"weight_map": {"c": "model-1.safetensors"}}', "does not hold c"),
        (b'{"weight_map": {"a": "../model-1.safetensors"}}', "outside the index's folder"),
        (b'{"weight_map": {"a": "/model-1.safetensors"}}', "outside the index's folder"),
        (b'{"weight_map": {"a": "model.safetensors.index.json"}}', "not a safetensors file"),
        (b'{"weight_map": {"a": 1}}', "not a file name"),
        (b'{"weight_map": {"a": "x\\u0000"}}', "not a file name"),
        (b'{"weight_map": {"a": "model-1.safetensors", "a": "model-2.safetensors"}}', "given twice"),
        (b'{"weight_map": {"a": "model-1.safetensors",}}', "not valid JSON.*line 1"),
        (b'{"weight_map": {"\xe9": "model-2.safetensors"}}', "save it as UTF-8"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", 'no "weight_map"'),
        (b"", "it is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_index_is_named_with_its_cause(index, contents, cause):
    index.write_bytes(contents)
    with pytest.raises(sg.CheckpointError, match=cause) as caught:
        sg.load(index)
    assert index.name in str(caught.value)
