"""The search for settings."""

import itertools
import json
import time

import msgspec
import numpy as np
import pytest
from running import trafficd

from trafficd.classify.classifier import Classifier
from trafficd.classify.model import Model
from trafficd.config import TrainingSettings, load_config
from trafficd.core.sequences import FlowKind
from trafficd.training import flowfile
from trafficd.training.examples import Examples
from trafficd.training.trainer import train
from trafficd.training.tuning import colony, tuner
from trafficd.training.tuning.trials import Trials


@pytest.fixture(scope="module")
def flows(tmp_path_factory):
    """Only the size of the fourth burst tells the classes apart."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("tune") / "flows.jsonl"
    with path.open("w") as file:
        for i in range(600):
            sizes = rng.integers(20, 1000, 10) * np.resize([1, -1], 10)
            sizes[3] = -(100, 400, 900)[i % 3] - rng.integers(5)
            line = {"label": "abc"[i % 3], "group": i // 12, "sizes": sizes.tolist(), "gaps": rng.random(10).tolist()}
            print(json.dumps(line), file=file)
    return path


def test_the_colony_finds_what_chance_would_not():
    rng = np.random.default_rng(0)
    goal = rng.integers(2, size=30)
    paths = colony.search([np.ones(2)] * len(goal), lambda path: (path == goal).sum(), rng)
    assert tuple(goal) in itertools.islice(paths, 600)


def test_a_position_that_is_left_out_never_counts(flows, tmp_path):
    settings = TrainingSettings(features=("size",), positions={"size": (1, 4)}, length=6)
    train(Examples.of(flowfile.read(flows)), settings).save(tmp_path / "model.npz")
    sizes = [[50, -x, y, -z] for x, y, z in ((30, 30, 100), (900, 700, 100), (30, 30, 900))]
    same, alike, other = Classifier(Model.load(tmp_path / "model.npz")).predict(sizes)
    assert (same, same.best, other.best) == (alike, "a", "c")


def test_the_command_finds_the_telling_feature_and_train_takes_its_file(flows, tmp_path):
    done = trafficd("tune", flows, "--budget", 200, "--output", tmp_path / "s.yaml")
    found = load_config(tmp_path / "s.yaml").training
    assert (found.length, found.features) == (4, ("size",))
    assert 4 in found.positions.get("size", [4])
    assert "s left" in done.stderr
    trafficd("train", flows, "--config", tmp_path / "s.yaml", "--output", tmp_path / "m.npz")
    assert Model.load(tmp_path / "m.npz").submodels[FlowKind.TCP].length == 4


def test_what_validates_worse_is_never_returned(flows):
    """A cost so high that the best score is that of guessing, and a search that has tried nothing else."""
    examples, given = Examples.of(flowfile.read(flows)), TrainingSettings(discriminative_rounds=2)

    class Reckless(tuner.Tuner):
        def _explore(self, *_):
            return [TrainingSettings(length=2, features=("size",))]

    outcome = Reckless(given, 0.5, time.monotonic() + 1000).tune(examples)
    assert outcome.chosen.settings == given
    assert tuner.Tuner(given, 0.0003, deadline=0).tune(examples).chosen.settings == given


def test_no_group_is_in_two_parts(flows):
    trials = Trials(Examples.of(flowfile.read(flows)), np.random.default_rng(0))
    parts = [set(groups.tolist()) for groups in (trials.training.groups, trials.searched.groups, trials.checked.groups)]
    assert sum(map(len, parts)) == len(set.union(*parts)) == 50


def test_other_settings_are_carried_over_and_never_wiped(flows, tmp_path):
    (site := tmp_path / "site.yaml").write_text("host: mine\nanomaly: {suppress: [{kind: beacon}]}\n")
    assert "--config" in trafficd("tune", flows, "--budget", 1, "-o", site, status=1).stderr
    for _ in range(2):
        trafficd("tune", flows, "--budget", 1, "--config", site, "-o", tmp_path / "new.yaml")
    tuned = load_config(tmp_path / "new.yaml")  # on a fast machine, even a second's search may change `training`
    assert tuned == msgspec.structs.replace(load_config(site), training=tuned.training)
    trafficd("tune", flows, "--budget", 1, "-o", tmp_path / "new.yaml", status=1)


def test_too_few_groups_get_a_message(tmp_path):
    (tmp_path / "f.jsonl").write_text('{"label": "a", "sizes": [1, -2]}\n{"label": "b", "sizes": [9, -9]}\n')
    assert "5 captures or groups" in trafficd("tune", tmp_path / "f.jsonl", "-o", tmp_path / "s.yaml", status=1).stderr
