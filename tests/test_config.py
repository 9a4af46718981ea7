"""The settings file."""

import msgspec
import pytest
from running import ROOT

from trafficd.config import Config, TrainingSettings, load_config
from trafficd.core.errors import InputError
from trafficd.hmm.bank import MAX_PROFILES
from trafficd.hmm.symbols import CHANNELS


def test_the_commented_settings_are_the_defaults_and_all_of_them():
    import yaml

    def keys(tree):
        return {key: keys(value) for key, value in tree.items()} if isinstance(tree, dict) else None

    path = ROOT / "configs/trafficd.yaml"
    assert load_config(path) == Config()
    assert keys(yaml.safe_load(path.read_text())) == keys(msgspec.to_builtins(Config()))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("flows: {capacty: 5}", "flows: there is no setting `capacty`"),
        ("flows: {capacity: lots}", "flows.capacity"),
        ("classifier: {scoring: best}", "classifier.scoring.*best"),
        ("anomaly: {suppress: [{network: 10.0.0.300/8}]}", "anomaly.suppress.*10.0.0.300"),
        ("host: a\nhost: b", "line 2.*twice"),
        ("host: !!python/object/apply:os.getcwd []", "line 1"),
        ("[" * 5000, "YAML"),
        ("model: ~no-such-user/m.npz", "no such home"),
        ('eve: "a\\0b"', "eve"),
    ],
    ids=range(9),
)
def test_a_wrong_setting_is_named(text, named, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=named):
        load_config(tmp_path / "c.yaml")


def test_the_limits_of_training_are_those_of_a_bank():
    limits = {field.name: field.type for field in msgspec.inspect.type_info(TrainingSettings).fields}
    assert (limits["features"].max_length, limits["max_profiles"].le) == (CHANNELS, MAX_PROFILES)


@pytest.mark.parametrize("form", ["[*{0}, *{0}]", "{{<<: [*{0}, *{0}]}}"], ids=["lists", "merges"])
@pytest.mark.parametrize("use", ["*a60 : 1", "host: *a60"], ids=["as a key", "as a value"])
def test_aliases_of_aliases_are_refused(form, use, tmp_path):
    lines = ["a0: &a0 {x: 1}", *(f"a{i + 1}: &a{i + 1} " + form.format(f"a{i}") for i in range(60)), use]
    (tmp_path / "c.yaml").write_text("\n".join(lines))
    with pytest.raises(InputError, match="aliases"):
        load_config(tmp_path / "c.yaml")
