import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ave_env import AVEError
from ave_env.scenes import Seen
from elastic_model import load_model, load_observer, save_model
from elastic_model.storage import bundle, names
from elastic_model.storage.saving import NamedModel, read_model, write_model
from helpers import assert_same, ave, tiny_model


def test_a_saved_model_comes_back_whole(model_path):
    assert load_model(model_path).config == tiny_model().config
    assert_same(load_model(model_path / "model.json").state_dict(), tiny_model().state_dict())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda record, weights: weights.write_bytes(weights.read_bytes()[:-9]), "truncated"),
        (lambda record, weights: weights.unlink(), "whole folder"),
        (lambda record, weights: record.update(format=3), "format 3.*Upgrade"),
        (lambda record, weights: record.update(kind="agent"), "but a saved agent"),
        (lambda record, weights: record["config"].update(depth=3), "don't match"),
    ],
)
def test_a_damaged_model_gets_a_clear_error(model_path, tmp_path, damage, cause):
    folder = shutil.copytree(model_path, tmp_path / "model")
    record = json.loads((folder / "model.json").read_text())
    damage(record, folder / record["tensors"])
    (folder / "model.json").write_text(json.dumps(record))
    with pytest.raises(AVEError, match=cause):
        load_observer(folder)


def test_a_save_that_is_cut_off_leaves_the_old_model(tmp_path, monkeypatch):
    save_model(tiny_model(seed=1), tmp_path)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(bundle, "write_json", lambda *_: 1 / 0)
        save_model(tiny_model(seed=2), tmp_path)
    assert_same(load_model(tmp_path).state_dict(), tiny_model(seed=1).state_dict())
    save_model(tiny_model(seed=3), tmp_path)
    assert len(list(tmp_path.glob("model-*"))) == 1


def test_only_a_network_that_would_load_again_is_saved(tmp_path):
    with pytest.raises(AVEError, match="needs an ElasticViT, not a Linear"):
        save_model(torch.nn.Linear(2, 2), tmp_path)
    model = tiny_model()
    model.head = torch.nn.Linear(model.config.width, 7)
    with pytest.raises(AVEError, match="give its config the new classes"):
        save_model(model, tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_adapter_refuses_other_base_weights(tmp_path):
    base = NamedModel(tiny_model(), "base", "abc", "base")
    write_model(tmp_path, base.model.config, {"head.shift": torch.ones(3)}, base, {}, Seen())
    assert_same(read_model(tmp_path, lambda _: base)[0].head.bias, base.model.head.bias + 1)
    with pytest.raises(AVEError, match="other weights than the base here"):
        read_model(tmp_path, lambda _: base._replace(fingerprint="other"))


def test_an_unreachable_hub_gets_one_clear_message(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert ave("compare", "--out", tmp_path / "out") == 2
    message = capsys.readouterr().err
    assert "Hugging Face hub" in message and "--data needle" in message


def authors_checkpoint(width=128, depth=2):
    shapes = {"cls_token": (1, 1, width), "pos_embed": (1, 196, width), "patch_embed.proj.weight": (width, 3, 16, 16)}
    layers = {"patch_embed.proj": None, "norm": (width,), "head": (1000, width)}
    for n in range(depth):
        shapes |= {f"blocks.{n}.gamma_{k}": (width,) for k in (1, 2)}
        sizes = {"norm1": (width,), "norm2": (width,), "attn.qkv": (3 * width, width), "attn.proj": (width, width)}
        sizes |= {"mlp.fc1": (4 * width, width), "mlp.fc2": (width, 4 * width)}
        layers |= {f"blocks.{n}.{name}": size for name, size in sizes.items()}
    for name, size in layers.items():
        shapes |= {f"{name}.bias": (size or (width,))[:1]} | ({f"{name}.weight": size} if size else {})
    torch.manual_seed(0)
    return {name: torch.randn(shape) * (0.5 if len(shape) == 1 else 0.1) for name, shape in shapes.items()}


def authors_forward(w, patches, corners):
    """Written from the published description alone. `corners` are (y0, x0, y1, x1) in the 224 frame."""
    width = w["norm.bias"].shape[0]

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(x, name):
        return F.layer_norm(x, (width,), w[f"{name}.weight"], w[f"{name}.bias"], 1e-6)

    pixels = (patches / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    x = F.conv2d(pixels.permute(0, 3, 1, 2), w["patch_embed.proj.weight"], w["patch_embed.proj.bias"]).flatten(1)
    omega = torch.tensor([10000 ** (-k / (width / 8)) for k in range(width // 8)])
    x = x + torch.cat([wave(corners[:, [c]] / 16 * omega) for c in range(4) for wave in (torch.sin, torch.cos)], 1)
    x = torch.cat([w["cls_token"][0], x])
    for block in ("blocks.0", "blocks.1"):
        q, k, v = (part.split(64, 1) for part in linear(norm(x, f"{block}.norm1"), f"{block}.attn.qkv").chunk(3, 1))
        heads = [(q[h] @ k[h].T / 8).softmax(1) @ v[h] for h in range(width // 64)]
        x = x + w[f"{block}.gamma_1"] * linear(torch.cat(heads, 1), f"{block}.attn.proj")
        x = x + w[f"{block}.gamma_2"] * linear(
            F.gelu(linear(norm(x, f"{block}.norm2"), f"{block}.mlp.fc1")), f"{block}.mlp.fc2"
        )
    return linear(norm(x, "norm")[0], "head")


def test_the_authors_layout_loads_by_path_and_by_hub_name(tmp_path, monkeypatch):
    torch.save({"model": (weights := authors_checkpoint())}, file := tmp_path / "base_224.pth")
    monkeypatch.setattr(names, "hub_file", lambda *name: {("apardyl/BeyondGrids", "base_224.pth"): file}[name])
    patches = torch.randint(256, (3, 16, 16, 3))
    boxes = torch.tensor([[0, 16, 16], [100, 30, 24], [7.5, 180, 40]])
    x, y, side = boxes.T
    expected = authors_forward(weights, patches, torch.stack([y, x, y + side, x + side], 1))
    for name in (file, "apardyl/BeyondGrids"):
        observer = load_observer(name)
        assert_same(observer.observe(patches[None], boxes[None] / 224, np.ones((1, 3), bool)).logits[0], expected, 1e-4)
        assert (observer.spec.resampling, observer.spec.scene_size) == ("bilinear", 448)


def test_a_file_that_may_be_deit_iii_is_not_taken_for_the_authors(tmp_path):
    torch.save({"model": authors_checkpoint()}, file := tmp_path / "deit_3_tuned.pth")
    with pytest.raises(AVEError, match=r"DeiT III.*beyond-grids:.*from_timm"):
        load_observer(file)
    assert load_model(f"beyond-grids:{file}").config.positions == ("corners",)
    torch.save({"model": authors_checkpoint() | {"dist_token": torch.zeros(1)}}, file)
    with pytest.raises(AVEError, match="also holds dist_token"):
        load_model(f"beyond-grids:{file}")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_bad_foreign_checkpoints_are_refused_and_never_run(tmp_path):
    file = tmp_path / "model.pth"
    weights = authors_checkpoint()
    for stored, cause in (({"model": Trap(tmp_path / "ran")}, "never loaded"), ({"state": weights}, "layout")):
        torch.save(stored, file)
        with pytest.raises(AVEError, match=cause):
            load_observer(file)
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(AVEError, match="truncated"):
        load_observer(file)
    assert not (tmp_path / "ran").exists()


def test_a_stored_models_base_in_a_pytorch_file_runs_no_code(tmp_path):
    base = NamedModel(tiny_model(), "base", "abc", f"local-dir:{tmp_path}")
    write_model(tmp_path / "changes", base.model.config, {}, base, {}, Seen())
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    torch.save({"weight": Trap(tmp_path / "ran")}, tmp_path / "pytorch_model.bin")
    with pytest.raises(AVEError, match="never loaded"):
        load_model(tmp_path / "changes")
    assert not (tmp_path / "ran").exists()


def test_shipped_weights_are_whole_and_fit_in_40_mb():
    from ave_agents.tuning import SHIPPED

    for version in names.SHIPPED.values():
        assert bundle.load_bundle(names.WEIGHTS / version, "model").record["made_by"]["command"]
    assert sum(file.stat().st_size for root in (names.WEIGHTS, SHIPPED) for file in root.rglob("*")) <= 40e6
