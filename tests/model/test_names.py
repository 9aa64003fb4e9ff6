"""Which of a built-in, a path and the hub a name stands for."""

import shutil
from pathlib import Path

import huggingface_hub.constants
import pytest

from ave_env import AVEError, open_scenes
from ave_env.scenes import Needle, Samples, Seen
from elastic_model import load_model, load_observer
from elastic_model.storage import load_vit, pretrained_folder, write_model
from tests.hub import COMMIT, serving


@pytest.mark.parametrize(("name", "kind"), [("needle", Needle), ("samples", Samples), ("Needle", Needle)])
def test_data_that_is_built_in_and_a_folder_must_be_told_apart(name, kind, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(folders, name)
    with pytest.raises(AVEError, match=f"./{name} for the path, or builtin:{name}"):
        open_scenes(name)
    assert isinstance(open_scenes(f"builtin:{name}"), kind)
    assert len(open_scenes(f"./{name}")) == len(open_scenes(Path(name))) == len(open_scenes(folders))
    assert isinstance(open_scenes(), Samples)


def test_a_model_that_is_built_in_and_a_folder_must_be_told_apart(model_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shipped = load_vit("needle-vit")
    write_model(Path("changes"), shipped.model.config, {}, shipped, {}, Seen())
    for name in ("needle-vit", "needle-vit-v1", "mapper-coco", "owl-vit", "vit-b", "elastic-vit-b-x4"):
        shutil.copytree(model_path, name)
        for prefix in ("", "split:", "canvas:"):
            with pytest.raises(AVEError, match="both a built-in model and a path"):
                load_observer(prefix + name)
        assert load_model(f"./{name}").config == load_model(Path(name)).config == load_model(model_path).config
    spec = load_observer("builtin:needle-vit").spec
    assert (spec.name, spec.fingerprint) == ("needle-vit", shipped.fingerprint)
    assert load_model("changes").config == shipped.model.config


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving(tmp_path / "hub") as (address, asked):
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        yield tmp_path / "hub", asked


def test_a_pinned_and_cached_model_of_ours_makes_no_request(hub, model_path):
    from elastic_model.storage.hub import _stored_snapshot

    root, asked = hub
    shutil.copytree(model_path, root / "me/pinned")
    first = load_vit(f"hf-hub:me/pinned@{COMMIT}")
    assert asked
    asked.clear()
    _stored_snapshot.cache_clear()
    assert load_vit(f"hf-hub:me/pinned@{COMMIT}").fingerprint == first.fingerprint
    assert not asked
    with pytest.raises(AVEError, match="hf auth login"):
        load_vit("hf-hub:me/private")


def test_a_repository_is_fetched_once_and_without_what_is_not_needed(hub):
    root, asked = hub
    wanted = {"config.json", "model.safetensors", "vocab.txt"}
    (root / "me/other/onnx").mkdir(parents=True)
    for file in (*wanted, "pytorch_model.bin", "modeling.py", "onnx/config.json"):
        (root / "me/other" / file).write_text(file)
    folder = pretrained_folder("hf-hub:me/other")
    assert {file.name for file in folder.iterdir()} == wanted
    asked.clear()
    assert pretrained_folder("hf-hub:me/other") == folder
    assert not asked
    (folder / "vocab.txt").unlink()
    assert (pretrained_folder("me/other", needs=["vocab.txt"]) / "vocab.txt").is_file()
