"""A model's file."""

import json
import zipfile

import numpy as np
import pytest
from running import ROOT

from trafficd.classify.model import Model
from trafficd.core.errors import InputError


def altered(tmp_path, **changes):
    with np.load(ROOT / "profiles/default.npz") as stored:
        arrays = dict(stored)
    np.savez(tmp_path / "m.npz", **arrays | {name: change(arrays[name]) for name, change in changes.items()})
    return tmp_path / "m.npz"


def of_a_later_version(header):
    return np.frombuffer(json.dumps(json.loads(bytes(header)) | {"version": 99}).encode(), np.uint8)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"header": of_a_later_version}, "format 99"),
        ({"tcp.priors": lambda _: np.array([print], object)}, "damaged"),
        ({"tcp.lengths": lambda lengths: lengths + 99}, "lengths"),
        ({"udp.exact": lambda table: table + 60000}, "exact"),
        ({"partial-tcp.moves": lambda moves: moves * np.nan}, "moves"),
        ({"tcp.rows": lambda rows: rows + 30000}, "rows"),
        ({"udp.output_weights": lambda weights: weights[1:]}, "output_weights"),
        ({"udp.scales": lambda scales: scales * np.nan}, "scales"),
    ],
    ids=range(8),
)
def test_an_unsound_model_is_refused(changes, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        Model.load(altered(tmp_path, **changes))


def test_a_model_that_unpacks_past_the_limit_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.npz", "w") as archive:
        archive.writestr("header.npy", "")
        archive.infolist()[0].file_size = 2**31 - 1
    with pytest.raises(InputError, match="1 GiB"):
        Model.load(tmp_path / "m.npz")


def test_a_baseline_is_not_a_model():
    with pytest.raises(InputError, match="baseline, not a model"):
        Model.load(ROOT / "profiles/baseline.npz")
