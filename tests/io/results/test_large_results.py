"""Results that are memory-mapped instead of read. Most tests lower the size threshold for mapping."""

import mmap
import os
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from planted import make_planted_network

from nrl_fast import MRNR, Embedding, InputError, load_model
from nrl_fast.data import packed_ids
from nrl_fast.data.packed_ids import PackedIds
from nrl_fast.data.run import RunMetadata, compute_checksums
from nrl_fast.runtime import mapped

IDS = [f"{'paper' if row % 3 else 'person'}:é {row}" for row in range(50)]
SMALL = Embedding(IDS, np.random.default_rng(0).normal(size=(50, 4)), RunMetadata("space", kinds=("paper", "person")))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def force_memory_mapping(monkeypatch):
    monkeypatch.setattr(mapped, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(mapped, "BLOCK_BYTES", 112)
    monkeypatch.setattr(packed_ids, "_BATCH_SIZE", 7)


@pytest.fixture(scope="module")
def fitted():
    network, _ = make_planted_network(200)
    return MRNR(n_components=16, random_state=0).fit(network.subset(np.arange(180))), network


def map_copy_on_write(array):
    """Return a copy-on-write mapping of `array`, like the results of a cluster."""
    array.tofile("scratch")
    with Path("scratch").open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    Path("scratch").unlink()
    return np.ndarray(array.shape, array.dtype, mapping)


def test_blocks_do_not_change_the_checksums(force_memory_mapping):

    expected = zlib.crc32(SMALL.vectors.tobytes()), zlib.crc32("\n".join(IDS).encode())
    result = compute_checksums(PackedIds.from_ids(IDS), map_copy_on_write(SMALL.vectors))
    assert (int(result["vectors"], 16), int(result["ids"], 16)) == expected


@pytest.mark.parametrize("name", ["v.npy", "v.parquet"])
def test_mapped_vectors_behave_like_in_memory_vectors(name, force_memory_mapping):
    Embedding(PackedIds.from_ids(IDS), map_copy_on_write(SMALL.vectors), SMALL.run).save(name)
    large = Embedding.load(name)
    assert isinstance(large.ids, PackedIds) and mapped.is_mapped(large.vectors) and not large.vectors.flags.writeable
    assert large.ids == IDS and large.run == SMALL.run
    np.testing.assert_array_equal(large[IDS[::-3]], SMALL[IDS[::-3]])
    assert large.similar(IDS[44]) == SMALL.similar(IDS[44])
    assert large.similar_to_all(3).read_all() == SMALL.similar_to_all(3).read_all()
    with pytest.raises(InputError, match="Did you mean 'paper:é 49'"):
        large.similar("paper:e 49")
    for format in ("tsv", "projector"):
        written = [embedding.export(f"{id(embedding)}.tsv", format, only="paper") for embedding in (large, SMALL)]
        assert [file.read_bytes() for file in written[0]] == [file.read_bytes() for file in written[1]]


def test_large_files_that_cannot_be_mapped_are_read(force_memory_mapping):
    SMALL.save("v.npy")
    Path("v.ids.txt").write_bytes("\r\n".join(IDS).encode("utf-8-sig"))
    assert Embedding.load("v.npy").ids == IDS
    for matrix in (SMALL.vectors.astype(np.float64), np.asfortranarray(SMALL.vectors)):
        Path("v.run.json").unlink(missing_ok=True)
        np.save("v.npy", matrix)
        np.testing.assert_array_equal(Embedding.load("v.npy").vectors, SMALL.vectors)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda: os.truncate("v.npy", 500), "not a complete .npy"),
        (lambda: os.truncate("v.ids.txt", 0), "0 ids for 50"),
        (lambda: np.save("v.npy", SMALL.vectors[::-1]), "vectors of v.npy are not those"),
        (lambda: np.save("v.npy", np.vstack([SMALL.vectors[:49], np.full(4, np.inf, "f4")])), "49' is not finite"),
        (lambda: Path("v.ids.txt").write_text("\n".join([*IDS[:49], IDS[1], ""])), " 1' names more than one row"),
    ],
)
def test_corruption_is_detected_in_mapped_vectors(corrupt, message, force_memory_mapping):
    SMALL.save("v.npy")
    corrupt()
    with pytest.raises(InputError, match=message):
        Embedding.load("v.npy")


def test_changes_to_a_callers_memmap_are_saved():
    SMALL.save("v.npy")
    changed = np.load("v.npy", mmap_mode="c")
    changed[0] = 9
    Embedding(IDS, changed).save("w.npy")
    assert (np.load("w.npy")[0] == 9).all()


def test_a_mapped_model_infers_and_may_be_replaced_while_in_use(fitted, force_memory_mapping):
    model, network = fitted
    model.save("m")
    large = load_model("m")
    assert isinstance(large.ids_, PackedIds) and not large.embedding_.flags.writeable
    assert all(map(mapped.is_mapped, (large.embedding_, large.ids_.lines, large._state.term_weights.words)))
    large.save("m")
    MRNR(n_components=16).fit(network, resume=large).save("m", vectors="v.npy")
    np.testing.assert_array_equal(large.transform(network), model.transform(network))
    assert large.top_words("n7") == model.top_words("n7")
    assert large.to_embedding().search("w1", model=large) == model.to_embedding().search("w1", model=model)


def test_a_flipped_bit_in_a_mapped_model_is_detected(fitted, force_memory_mapping):
    fitted[0].save("m")
    content = bytearray(Path("m").read_bytes())
    content[content.index(fitted[0].embedding_[100].tobytes())] ^= 1
    Path("m").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        load_model("m")


def test_a_large_model_keeps_an_id_with_a_line_feed(fitted, force_memory_mapping):
    state = fitted[0]._state
    MRNR()._set_state(state._replace(ids=["a\nb", *state.ids[1:]])).save("m")
    assert load_model("m").ids_[:2] == ["a\nb", "n1"]


def test_a_small_result_from_a_cluster_is_a_list_and_a_writable_array(fitted):
    state = fitted[0]._state
    model = MRNR()._set_state(
        state._replace(ids=PackedIds.from_ids(state.ids), vectors=map_copy_on_write(state.vectors))
    )
    model.embedding_[0] = 9
    model.save("m")
    assert type(model.ids_) is list and (load_model("m").embedding_[0] == 9).all()


PEAK_MEMORY_SCRIPT = """
import numpy as np
from nrl_fast import Embedding, load_model
from nrl_fast.runtime import mapped
from nrl_fast.data.packed_ids import PackedIds

def get_peak_bytes():
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

model = load_model("m")
model.to_embedding().export("first.parquet")  # so that the libraries are loaded
before, rows = get_peak_bytes(), 2**16
vectors = mapped.write_temporary_memmap(np.full((256, 2048), block + 1, np.float32) for block in range(rows // 256))
state = model._state._replace(ids=PackedIds.from_ids(map(str, range(rows))), vectors=vectors)
model._set_state(state).save("m", vectors="v.npy")
load_model("m").to_embedding()[range(0, rows, 100)]
Embedding.load("v.npy").similar("7")
Embedding.load("v.npy").save("v.parquet")
Embedding.load("v.parquet").export("whole.parquet", "parquet-list")
print((get_peak_bytes() - before) / vectors.nbytes)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_peak_memory_stays_below_40_percent_of_a_512_mb_embedding(fitted):
    fitted[0].save("m")
    process = subprocess.run([sys.executable, "-c", PEAK_MEMORY_SCRIPT], capture_output=True, text=True, check=True)
    for name in ("m", "v.npy", "whole.parquet", *Path("v.parquet").iterdir()):
        Path(name).unlink()  # pytest keeps the directories of its last runs
    assert float(process.stdout) < 0.4
