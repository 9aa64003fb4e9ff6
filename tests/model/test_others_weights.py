"""Other people's models keep their own classes, and a failure to get them is one message."""

import http.client
import json

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from huggingface_hub import errors
from safetensors.torch import save_file
from timm.data import ImageNetInfo

from ave_env import AVEError, ObserverSpec, open_scenes
from ave_env.geometry import unit_grid
from ave_env.scenes import imagenet_classes, lemmas
from ave_env.tasks import Labels
from elastic_model import from_timm, load_observer
from elastic_model.storage import DINOV2_SMALL, REVISIONS, WEIGHTS, default_classes, hub_file, load_backbone, load_vit
from forms import IDS, numbered_folders, wordnet_folders
from helpers import assert_same, noise


def small_vit(classes, names=None):
    vit = timm.create_model("test_vit", num_classes=classes, depth=1)
    vit.pretrained_cfg |= {"label_names": names}
    return vit


def test_a_timm_model_keeps_its_label_names():
    for names in (["dog", "cat"], {"1": "cat", "0": "dog"}):
        assert from_timm(small_vit(2, names)).config.classes == ("dog", "cat")
    spelled = [lemmas()[wordnet_id].split(",")[0] for wordnet_id in imagenet_classes()]
    assert default_classes(1000, small_vit(2, spelled)) == imagenet_classes()
    assert default_classes(1000, small_vit(2, imagenet_classes()[::-1])) == imagenet_classes()[::-1]


def test_a_model_for_all_of_imagenet_is_not_scored_by_the_indices_of_a_part(tmp_path):
    spec = ObserverSpec("large", from_timm(small_vit(21843)).config.classes)
    source = open_scenes(wordnet_folders(tmp_path / "ids"))
    labels = Labels(source, spec)(np.arange(5))
    assert [ImageNetInfo("imagenet-21k-goog").index_to_label_name(label) for label in labels] == sorted(IDS)
    with pytest.raises(AVEError, match="bare numbers under 1,000"):
        Labels(open_scenes(numbered_folders(tmp_path / "numbers")), spec)


def test_a_damaged_file_of_weights_is_named(tmp_path, monkeypatch):
    save_file(timm.create_model("test_resnet", num_classes=2).state_dict(), file := tmp_path / "model.safetensors")
    config = {"architecture": "test_resnet", "num_classes": 2, "label_names": ["dog", "cat"]}
    config["pretrained_cfg"] = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.5] * 3}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert load_observer(f"canvas:local-dir:{tmp_path}").spec.classes == ("dog", "cat")
    file.write_bytes(file.read_bytes()[:-100])
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: str(file))
    for name in (f"canvas:local-dir:{tmp_path}", "vit-b"):
        with pytest.raises(AVEError, match=f"{tmp_path.name}.* are damaged"):
            load_observer(name)


# The error that the hub's HTTP client, whichever that is, derives all of its own from.
@pytest.mark.parametrize("kind", [errors.HfHubHTTPError.__mro__[1], http.client.IncompleteRead, RuntimeError])
def test_a_download_that_drops_is_one_message(kind, monkeypatch):
    def drop(*_, **__):
        raise kind("peer closed connection")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", drop)
    with pytest.raises(AVEError, match="Check the name and the connection"):
        load_observer("vit-b")


def test_an_unreachable_hub_is_asked_once(monkeypatch):
    asked = []

    def fail(_, file, **__):
        asked.append(file)
        raise errors.LocalEntryNotFoundError("no connection")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(AVEError, match="Check the name and the connection"):
        load_observer("vit-b")
    assert asked == ["model.safetensors"]


def test_a_download_is_pinned_and_an_earlier_releases_cache_serves_it(tmp_path, monkeypatch):
    """That release asked for the main branch, and the cache filed what came under its commit."""
    asked = []
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, revision: asked.append(revision) or "file")
    hub_file(DINOV2_SMALL, "model.safetensors")
    snapshot = tmp_path / "models--facebook--dinov2-small/snapshots/ed25f3a31f01632728cabb09d1542f84ab7b0056"
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").touch()
    assert hub_file(DINOV2_SMALL, "model.safetensors").parent == snapshot
    assert asked == [REVISIONS[DINOV2_SMALL]]


def stored_by_transformers(folder, kind, **settings):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 4, "image_size": 12}
    network = getattr(transformers, kind)
    torch.manual_seed(0)
    model = network(network.config_class(**sizes, **settings)).eval()
    for weights in model.parameters():
        weights.data.normal_(0, 0.3)
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.4] * 3, "image_std": [0.2] * 3}))
    return model


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViTForImageClassification", {"intermediate_size": 48, "id2label": {0: "dog", 1: "cat", 2: "owl"}}),
        ("Dinov2ForImageClassification", {"mlp_ratio": 2, "id2label": {0: "dog", 1: "cat", 2: "owl"}}),
        ("ViTModel", {"intermediate_size": 72}),
        ("Dinov2Model", {"mlp_ratio": 2}),
    ],
)
def test_a_vit_or_dinov2_of_any_size_computes_what_transformers_does(tmp_path, kind, settings):
    theirs = stored_by_transformers(tmp_path, kind, **settings)
    assert load_backbone(tmp_path).model.config.feature_width == 24
    ours = (load_vit if "id2label" in settings else load_backbone)(f"local-dir:{tmp_path}").model
    pixels = torch.randint(256, (1, 12, 12, 3))
    patches = pixels.reshape(1, 3, 4, 3, 4, 3).transpose(2, 3).flatten(1, 2)
    belief = ours(patches, torch.from_numpy(unit_grid(3))[None])
    expected = theirs(((pixels / 255 - 0.4) / 0.2).permute(0, 3, 1, 2))
    if "id2label" in settings:
        assert_same(belief.logits, expected.logits, 1e-4)
        apart = load_observer(f"apart:{tmp_path}")
        sensed = patches, torch.from_numpy(unit_grid(3))[None], torch.ones(1, 9, dtype=torch.bool)
        updated, _ = apart.update(apart.initial_state(1), apart.encode(*sensed), *sensed[1:])
        assert_same(updated.logits, expected.logits, 1e-4)
        assert load_observer(f"canvas:local-dir:{tmp_path}").spec.classes == ("dog", "cat", "owl")
    else:
        assert_same(belief.summary, expected.last_hidden_state[:, 0], 1e-4)
        with pytest.raises(AVEError, match="has no classifier"):
            load_observer(f"local-dir:{tmp_path}")


def grid_logits(model, pixels):
    size = model.config.patch_size
    grid = len(pixels) // size
    patches = torch.tensor(pixels).reshape(1, grid, size, grid, size, 3).transpose(2, 3).flatten(1, 2)
    return model(patches, torch.from_numpy(unit_grid(grid))[None]).logits


@pytest.mark.parametrize(
    ("kind", "side", "settings"),
    [
        ("ViT", 12, {"do_normalize": False}),
        ("ViT", 12, {"rescale_factor": 1 / 100, "image_mean": 0.9, "image_std": [0.2, 0.4, 0.8]}),
        ("ViT", 12, {"do_rescale": False, "image_mean": [120] * 3, "image_std": [60] * 3}),
        ("Dinov2", 20, {}),
    ],
)
def test_a_saved_folder_gives_the_logits_of_its_own_processor_and_model(kind, side, settings, tmp_path):
    transformers = pytest.importorskip("transformers")
    theirs = stored_by_transformers(tmp_path, f"{kind}ForImageClassification", intermediate_size=48)
    processor = transformers.ViTImageProcessor(size={"height": side, "width": side}, **settings)
    processor.save_pretrained(tmp_path)
    pixels = noise(side, side, 0)
    for name in (tmp_path, tmp_path / "model.safetensors", f"local-dir:{tmp_path}"):
        named = load_vit(name)
        assert named.lasting_name is None and named.model.config.native_grid == side // 4
        assert_same(grid_logits(named.model, pixels), theirs(**processor(pixels, return_tensors="pt")).logits, 1e-4)


def test_a_saved_folders_other_settings_are_honoured_or_named(tmp_path):
    theirs = stored_by_transformers(tmp_path, "ViTForImageClassification", problem_type="multi_label_classification")
    whole = load_vit(tmp_path)
    assert whole.model.config.multi_label
    (tmp_path / "model.safetensors").unlink()
    theirs.save_pretrained(tmp_path, max_shard_size="500KB")
    assert not (tmp_path / "model.safetensors").exists() and load_vit(tmp_path).fingerprint == whole.fingerprint
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"do_flip_channel_order": True}))
    with pytest.raises(AVEError, match="do_flip_channel_order"):
        load_vit(tmp_path)
    (tmp_path / "preprocessor_config.json").unlink()
    with pytest.raises(AVEError, match="processor's save_pretrained"):
        load_vit(tmp_path)


def test_a_timm_folder_loads_by_its_path_and_a_bare_checkpoint_points_to_from_timm(tmp_path):
    vit = timm.create_model("test_vit", num_classes=2).eval()
    timm.models._hub.save_for_hf(vit, tmp_path / "saved", safe_serialization=True)
    assert_same(load_vit(tmp_path / "saved").model.state_dict(), from_timm(vit).state_dict())
    assert load_observer(f"canvas:{tmp_path}/saved").spec.classes == ("0", "1")
    torch.save({"arch": "test_vit", "state_dict": vit.state_dict()}, tmp_path / "model_best.pth.tar")
    torch.save(vit.state_dict(), tmp_path / "weights.bin")
    save_file(vit.state_dict(), tmp_path / "last.safetensors")
    for name in ("model_best.pth.tar", "weights.bin", "last.safetensors"):
        with pytest.raises(AVEError, match="from_timm"):
            load_observer(tmp_path / name)


def test_a_model_that_is_not_plain_is_named_as_such(tmp_path):
    stored_by_transformers(tmp_path, "Dinov2Model", use_swiglu_ffn=True)
    with pytest.raises(AVEError, match="plain GELU blocks"):
        load_backbone(f"local-dir:{tmp_path}")


@pytest.mark.hub
@pytest.mark.parametrize("name", [DINOV2_SMALL, f"hf-hub:{DINOV2_SMALL}"])
def test_dinov2_keeps_the_fingerprint_that_stored_mappers_name(name):
    stored = json.loads((WEIGHTS / "mapper-coco-v1/mapper.json").read_text())
    assert load_backbone(name).fingerprint == stored["backbone"]["fingerprint"]
