"""A folder whose checksums match but whose arrays do not fit is refused, before any kernel reads it."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from store.stored_models import STORED

import asrep
from asrep.store import files
from asrep.store.head import HEAD, read_head
from asrep.store.layouts import LAYOUTS

FOLDERS = sorted(path.parent for path in STORED.rglob(HEAD))
SHOP = STORED / "shops" / "format-2" / "auto"
ARRAY_FILES = files.WEIGHTS, files.DATA


def version_of(folder):
    return folder / "versions" / read_head(folder).current.name


def arrays_of(folder, file):
    return safetensors.numpy.load_file(version_of(folder) / file)


def forged(folder, copy, file, content):
    """A copy of the folder with other bytes in one file, and the checksum to match."""
    shutil.copytree(folder, copy, dirs_exist_ok=True)
    (version_of(copy) / file).write_bytes(content)
    head = json.loads((copy / HEAD).read_bytes())
    head["current"]["sha256"] |= files.checksums({file: content})
    (copy / HEAD).write_text(json.dumps(head))
    return copy


def with_entry(array, place, value):
    array = array.copy()
    array.flat[place % array.size] = value
    return array


@st.composite
def corrupted(draw, array):
    axis, size = draw(st.integers(0, array.ndim - 1)), draw(st.sampled_from([0, 1, 2, 5000]))
    changes = [
        array.astype(
            np.int16 if array.dtype.kind != "f" else np.float64 if array.itemsize < 8 else np.float32
        ),
        array[None],
        np.delete(array, -1, axis),
        np.resize(array, (*array.shape[:axis], size, *array.shape[axis + 1 :])),
    ]
    if array.dtype.kind == "i":
        wrong = draw(st.sampled_from([-2, -(2**31), 2**31 - 1, int(array.max()) % 2**30 + 1]))
        changes += [with_entry(array, draw(st.integers(0, 10_000)), wrong)] * 3
    return draw(st.sampled_from(changes))


@settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_a_corrupted_array_is_refused_or_harmless(tmp_path_factory, data):
    folder = data.draw(
        st.sampled_from([each for each in FOLDERS if "format-1" not in each.parts] + [SHOP] * 9)
    )
    file = data.draw(st.sampled_from(ARRAY_FILES))
    arrays = arrays_of(folder, file)
    # The index is faiss's to read, and is trusted.
    name = data.draw(
        st.sampled_from(sorted(key for key, a in arrays.items() if a.size and "index" not in key))
    )
    arrays[name] = np.ascontiguousarray(data.draw(corrupted(arrays[name])))
    copy = forged(folder, tmp_path_factory.mktemp("forged"), file, safetensors.numpy.save(arrays))
    try:
        model = asrep.load(copy, device="cpu")
    except asrep.InputError as error:
        refusal = str(error)
    else:
        ids = json.loads((version_of(copy) / files.IDS).read_bytes())
        item = ids["items"][0]
        assert model.recommend(user=ids["users"][0]).items and model.together([item]).items
        assert model.similar(item).items and model.audience([item]).users
        return
    assert re.search("is damaged: (the array '|the blend|a history|its ids)", refusal)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("items", lambda array: with_entry(array, 7, 53)),
        ("offsets", lambda array: with_entry(array, 7, 0)),
        ("opens", lambda array: with_entry(array, 0, False)),
        ("model.signals.follows.items", lambda array: with_entry(array, 7, -1)),
        ("model.signals.network.0.layers.0.qkv.bias", lambda array: array[:1]),
        ("model.blend.weights.trend", lambda array: np.tile(array, 2)),
    ],
)
def test_what_would_crash_a_kernel_is_refused(tmp_path, name, change):
    file = files.WEIGHTS if name.startswith("model") else files.DATA
    arrays = arrays_of(SHOP, file)
    copy = forged(SHOP, tmp_path, file, safetensors.numpy.save({**arrays, name: change(arrays[name])}))
    with pytest.raises(asrep.InputError, match="is damaged"):
        asrep.load(copy)


@pytest.mark.parametrize(
    ("file", "change"),
    [
        (files.MODEL, lambda text: re.sub(rb'"item_count": \d+', b'"item_count": 9999', text)),
        (files.MODEL, lambda text: re.sub(rb'"heads": \d+', b'"heads": -1', text)),
        (files.MODEL, lambda text: re.sub(rb'"max_length": \d+', b'"max_length": 99', text)),
        (files.IDS, lambda text: text.replace(b'"items": [', b'"items": ["more", ')),
        (files.IDS, lambda text: b"[]"),
        (files.DATA, lambda content: content[:-99]),
    ],
)
def test_sizes_that_contradict_the_arrays_are_refused(tmp_path, file, change):
    copy = forged(SHOP, tmp_path, file, change(Path(version_of(SHOP), file).read_bytes()))
    with pytest.raises(asrep.InputError, match="is damaged"):
        asrep.load(copy)


def test_every_array_of_the_stored_models_has_a_layout():
    folders = [folder for folder in FOLDERS if "format-1" not in folder.parts]  # those are migrated first
    names = {name for folder in folders for file in ARRAY_FILES for name in arrays_of(folder, file)}
    assert not [name for name in names if not any(re.fullmatch(pattern, name) for pattern in LAYOUTS)]
