import pydantic
import pytest

import jfer
from jfer.methods.presets import presets, split_sweep


@pytest.mark.parametrize("name", ["flow-autoencoder", "fisher-top", "cnn-lstm"])
def test_a_preset_spells_out_its_methods_defaults(name):
    assert jfer.load_config(name) == jfer.load_config({"method": name})


def test_every_preset_loads():
    for name in presets():
        base, grid = split_sweep(name)
        changes = [{}, *({key: value} for key, values in grid.items() for value in values)]
        assert all(name.startswith(jfer.load_config(base, change).method) for change in changes)


def test_a_file_and_overrides_change_only_their_keys(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text('\ufeffmethod = "flow-autoencoder"\n[train]\nepochs = 7\nbatch_size = 4')
    train = jfer.load_config(file, {"train.epochs": 9}).train
    assert (train.epochs, train.batch_size, train.learning_rate) == (9, 4, 1e-3)
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        train.epochs = 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.epoch": 5}, "'train.epoch' does not exist. Did you mean 'train.epochs'"),
        ({"trian.epochs": 5}, "'trian.epochs' does not exist. Did you mean 'train.epochs'"),
        ({"epochs": 5}, "Did you mean 'train.epochs'"),
        ({"seed": 1, "seed.x": 5}, "'seed' is not a table"),
        ({"train.epochs": "many"}, "'train.epochs' cannot be 'many'"),
        ({"train.epochs": 0}, "greater than or equal to 1"),
        ({"flow.size": 30}, "multiple of 4"),
        ({"protocol.fit_on": "test"}, "'train' or 'all'"),
        ({"method": "flow-autoencodr"}, "Did you mean 'flow-autoencoder'"),
    ],
)
def test_mistakes_name_the_key(overrides, message):
    with pytest.raises(jfer.JferError, match=message):
        jfer.load_config("flow-autoencoder", overrides)


def test_a_choice_among_words_may_be_in_any_case():
    assert jfer.load_config("sssnet", {"train.schedule": "COSINE"}).train.schedule == "cosine"


def test_a_missing_or_broken_file_is_named(tmp_path):
    with pytest.raises(jfer.JferError, match="neither a preset nor a file. Did you mean"):
        jfer.load_config("flow_autoencoder")
    (tmp_path / "bad.toml").write_text("method = ")
    with pytest.raises(jfer.JferError, match=r"bad\.toml is not valid TOML"):
        jfer.load_config(tmp_path / "bad.toml")
