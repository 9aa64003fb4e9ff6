import copy
import json
import shutil

import numpy as np
import pytest
import skimage.data
import torch
import torch.nn.functional as F
from timm.models.vision_transformer import VisionTransformer

from ave_env import AVEError
from ave_env.geometry import Layout, random_patches, split, unit_grid
from ave_env.scenes import SceneBatch, SceneSource
from ave_env.sensor import sense_layout
from elastic_model import from_timm, load_observer, save_model
from elastic_model.mapping import Fitting, MapHead, Mapper, MapperConfig, fit_mapper, map_observer
from elastic_model.mapping.fusion import UNSEEN, footprints, pair_maps
from elastic_model.mapping.head import Code
from elastic_model.mapping.observer import features_alone
from elastic_model.networks import FrozenViT
from elastic_model.networks.positions import BicubicTable
from elastic_model.storage import NamedModel, load_backbone, names
from helpers import CLASSES, COLOURS, ROOT, TORCH_DEVICES, assert_same, ave, noise, read_csv, save, tiny_model

STORED = ROOT / "tests/formats/1/mapper"
SIZE = 12
CODE = len(CLASSES) + 3 * 3 + 1
QUICK = ("--opening-grid", 4, "--examples", 8, "--epochs", 1)


class Squares(SceneSource):
    """Noise, with a square of each of two colours."""

    labelled = "multi"
    classes = CLASSES
    fit = "squash"

    def __init__(self, count=30, pixels=64, side=0.25, boxes=True, masks=False):
        self.count = count
        self.pixels = pixels
        self.side = side
        self.has_boxes = boxes
        self.has_masks = masks

    def __len__(self):
        return self.count

    def squares(self, index):
        rng = np.random.default_rng(index)
        corners = rng.uniform(0, (0.5 - self.side, 1 - self.side), (2, 2)) + np.array([[0, 0], [0.5, 0]])
        return np.column_stack([corners, np.full((2, 2), self.side), rng.permutation(3)[:2]]).astype(np.float32)

    def painted(self, index):
        labels = np.full((self.pixels, self.pixels), -1, np.int16)
        for *box, label in self.squares(index):
            x, y, width, height = np.rint(np.multiply(box, self.pixels)).astype(int)
            labels[y : y + height, x : x + width] = label
        return labels

    def image(self, index, size):
        labels = self.painted(index)[..., None]
        colours = np.uint8([COLOURS[name] for name in CLASSES])[labels[..., 0]]
        return np.where(labels >= 0, colours, 96 + noise(self.pixels, self.pixels, index) // 4)

    def objects(self, index):
        return self.squares(index) if self.has_boxes else None

    def masks(self, index):
        return self.painted(index) if self.has_masks else None


def write_squares(root, outlines, classes=CLASSES, count=30):
    scenes = Squares()
    (root / "labels/train").mkdir(parents=True)
    for index in range(count):
        save(root / f"images/train/{index:02d}.png", scenes.image(index, 64))
        lines = []
        for x, y, side, _, label in scenes.objects(index):
            outline = x, y, x + side, y, x + side, y + side, x, y + side
            numbers = outline if outlines else (x + side / 2, y + side / 2, side, side)
            lines.append(" ".join(map(str, (classes.index(CLASSES[int(label)]), *numbers))))
        (root / f"labels/train/{index:02d}.txt").write_text("\n".join(lines))
    (root / "data.yaml").write_text(f"train: images/train\nnames: {list(classes)}\n")
    return root


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares"), outlines=True)


def random_mapper(device="cpu", opening_grid=None):
    backbone = tiny_model(positions=("bicubic",))
    head = MapHead(MapperConfig(CLASSES, 96, 2, SIZE, 3, opening_grid, hidden=8), backbone.config.width)
    for weights in head.parameters():
        torch.nn.init.normal_(weights, std=0.1)
    return map_observer(Mapper(NamedModel(backbone, "tiny", "0"), head, "random", "0"), device)


@pytest.fixture(scope="module")
def mapper():
    return random_mapper()


def random_step(seed, count=4, tokens=20):
    """Codes for patches of any size, from under a cell to the whole scene, with some dropped."""
    rng = np.random.default_rng(seed)
    boxes = np.stack([random_patches(tokens, (0.01, 0.3 * (row + 1) / 1.2), rng) for row in range(count)])
    boxes[0, :9] = split(np.float32([0.25, 0.5, 0.25]), 3)
    return rng.normal(0, 2, (count, tokens, CODE)).astype(np.float16), boxes, rng.random((count, tokens)) < 0.8


def fused(mapper, steps, state=None):
    state = state or mapper.initial_state(len(steps[0][0]))
    for step in steps:
        belief, state = mapper.update(state, *step)
    return belief.logits


def seen_in_grid(observer, pixels):
    layout = Layout.repeat(unit_grid(observer.spec.native_grid), 1)
    patches = sense_layout(SceneBatch.stack([pixels]), layout, observer.spec.patch_size)
    return fused(observer, [(observer.encode(patches, *layout), *layout)])[0]


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_tensors_fuse_as_arrays_do(mapper, device):
    steps = [random_step(seed) for seed in range(3)]
    state = {name: torch.from_numpy(part).to(device) for name, part in mapper.initial_state(4).items()}
    tensors = [[torch.from_numpy(part).to(device) for part in step] for step in steps]
    assert_same(fused(random_mapper(device), tensors, state), fused(mapper, steps), 1e-2)


def test_the_order_of_glimpses_does_not_matter(mapper):
    steps = [random_step(seed) for seed in range(3)]
    assert_same(fused(mapper, steps), fused(mapper, steps[::-1]), 1e-4)


def test_a_plain_grid_is_enlarged_bilinearly(mapper):
    codes = np.zeros((1, 9, CODE), np.float32)
    codes[..., :3] = np.random.default_rng(0).normal(size=(9, 3))
    expected = F.interpolate(torch.from_numpy(codes[..., :3]).mT.unflatten(2, (3, 3)), SIZE, mode="bilinear")
    assert_same(fused(mapper, [(codes, *Layout.repeat(unit_grid(3), 1))]), expected, 5e-3)


def test_relief_places_the_peak_within_a_patch_and_trust_weighs_tokens(mapper):
    whole = Layout.repeat(unit_grid(1), 1)
    sure = np.float32([[[1, 2, 3, 0, 0, 6, 0, 0, 0, 0, 0, 0, np.log(3)]]])
    logits = fused(mapper, [(sure, *whole), (np.zeros_like(sure), *whole)])[0]
    assert_same(logits[:, 0, -1], 0.75 * np.float32([7, 8, 9]), 1e-5)
    assert_same(logits[:, -1, 0], 0.75 * np.float32([1, 2, 3]), 1e-5)


def test_places_that_no_token_reaches_stay_unseen(mapper):
    boxes = np.float32([[[0.5, 0.25, 1 / SIZE], [0, 0, 1]]])
    logits = fused(mapper, [(np.zeros((1, 2, CODE), np.float16), boxes, np.array([[True, False]]))])
    assert np.argwhere(logits[0, 0] != UNSEEN).tolist() == [[3, 6]]


def test_the_fit_sees_the_maps_that_the_observer_makes(mapper):
    codes, boxes, _ = random_step(0)
    boxes[:, 0] = 0, 0, 1
    code = Code.unpack(torch.from_numpy(codes).float(), 3)
    rows = torch.tensor([0, 0, 3])
    classes = torch.tensor([2, 1, 1])
    maps = pair_maps(code, code.trust.exp(), footprints(torch.from_numpy(boxes), SIZE, 3), rows, classes)
    expected = fused(mapper, [(codes, boxes, np.ones((4, 20), bool))])[rows, classes]
    assert_same(maps, expected.reshape(3, -1), 1e-3)


def test_a_code_depends_on_neither_the_batch_nor_dropped_patches(mapper):
    _, boxes, mask = random_step(0)
    patches = np.random.default_rng(0).integers(0, 256, (4, 20, 8, 8, 3), np.uint8)
    mask[3, 1:] = False
    mask[3, 0] = True
    together = mapper.encode(patches, boxes, mask)
    assert together.dtype == np.float16
    assert not together[~mask].any()
    for row, kept in enumerate(mask):
        alone = mapper.encode(patches[row, kept][None], boxes[row, kept][None], mask[row, kept][None])
        assert_same(alone[0], together[row, kept], 5e-3)


def test_the_backbone_sees_a_glimpse_as_a_picture_of_its_own(mapper):

    patches = np.random.default_rng(0).integers(0, 256, (1, 9, 8, 8, 3), np.uint8)
    whole, near = (Layout.full(split(np.float32([box]), 3)) for box in ((0, 0, 1), (0.6, 0.1, 0.25)))
    assert_same(features_alone(mapper.backbone, patches, *near), features_alone(mapper.backbone, patches, *whole), 1e-4)


def test_it_is_shared_and_charges_more_than_its_backbone(mapper):
    counts = np.array([9, 36])
    assert copy.deepcopy(mapper) is mapper
    assert (mapper.gflops(counts) > mapper.backbone.config.gflops(counts)).all()


@pytest.mark.parametrize("grid", [1, 3, 5, 12])
def test_a_bicubic_table_is_read_as_torch_resizes_it(grid):
    code = BicubicTable(4, 5)
    expected = F.interpolate(code.table.T.reshape(1, 4, 5, 5), grid, mode="bicubic")[0].flatten(1).T
    assert_same(code(torch.from_numpy(unit_grid(grid))), expected, 1e-6)


@pytest.mark.hub
def test_dinov2_gives_the_features_that_transformers_does():
    """The figures are from `Dinov2Model` in Transformers 5.27."""
    pixels = (torch.arange(98 * 98 * 3) * 37 % 256).reshape(1, 7, 14, 7, 14, 3)
    backbone = FrozenViT(load_backbone("facebook/dinov2-small").model)
    seen = backbone.observe(pixels.transpose(2, 3).flatten(1, 2), *Layout.repeat(unit_grid(7), 1), tokens=True)
    assert_same(seen.summary[0, :4], [1.4303, 1.2182, 3.9687, 0.2316], 2e-3)
    assert_same(seen.tokens[0, -1, :4], [0.9051, 2.8812, 1.1831, -1.9186], 2e-3)


def test_a_vit_with_no_classifier_is_a_backbone_and_nothing_else(monkeypatch):
    vit = VisionTransformer(32, 8, num_classes=0, embed_dim=16, depth=1, num_heads=2)
    monkeypatch.setattr(names, "timm_model", lambda name: vit)
    assert load_backbone("headless").model.config.classes == ()
    for refused in (lambda: from_timm(vit), lambda: load_observer("headless")):
        with pytest.raises(AVEError, match="classifier"):
            refused()
    with pytest.raises(AVEError, match="ave transfer --task search"):
        load_observer("facebook/dinov2-small")


@pytest.mark.parametrize(
    ("pixels", "side", "zooms"),
    [(256, 0.3, 1), (256, 0.13, 2), (256, 0.07, 3), (128, 0.07, 2), (40, 0.07, 1), (1100, 0.01, 5)],
)
def test_the_zoom_limit_follows_the_boxes_until_the_pixels_run_out(pixels, side, zooms):
    fitting = Fitting(opening_grid=4, examples=1, epochs=1)
    config = fit_mapper(FrozenViT(tiny_model()), [Squares(2, pixels, side)], fitting).config
    assert (config.min_side, config.scene_size) == (1 / (4 * 2**zooms), 32 * 2**zooms)


def test_masks_alone_are_enough_and_a_seed_decides_the_fit():
    def fit(seed):
        fitting = Fitting("segment", 4, 4, examples=4, epochs=1, seed=seed)
        return fit_mapper(FrozenViT(tiny_model()), [Squares(boxes=False, masks=True)], fitting).state_dict()

    assert_same(fit(0), fit(0))
    assert not torch.equal(fit(0)["direct.weight"], fit(1)["direct.weight"])


@pytest.mark.parametrize(("task", "metric", "least"), [("search", "hit", 99), ("segment", "mIoU", 60)])
def test_transfer_learns_from_data_sets_that_number_their_classes_differently(
    task, metric, least, squares, model_path, tmp_path
):
    other = write_squares(tmp_path / "other", task == "segment", CLASSES[::-1])
    backbone = shutil.copytree(model_path, tmp_path / "backbone")
    out = tmp_path / "mapper"
    flags = "--opening-grid", 4, "--examples", 60, "--epochs", 20, "--lr", 0.02, "--out", out
    assert ave("transfer", "--task", task, "--data", f"{squares},{other}", "--model", backbone, *flags) == 0
    assert "greedy" in (out / "held_out.md").read_text()
    shutil.rmtree(backbone)
    flags = "--split", "train", "--allow-seen", "--policies", "grid", "--budgets", 64, "--out", tmp_path / "scores"
    assert ave("compare", "--task", task, "--data", squares, "--model", out, *flags) == 0
    row = read_csv(tmp_path / "scores/results.csv")[0]
    assert row["metric"] == metric
    assert float(row["score"]) > least


def test_the_tenth_held_out_does_not_reach_the_fit(squares, model_path, tmp_path):
    def checksum(data):
        assert ave("transfer", "--task", "search", "--data", data, "--model", model_path, *flags) == 0
        return json.loads((tmp_path / "out/mapper.json").read_text())["sha256"]

    flags = "--opening-grid", 4, "--examples", 27, "--epochs", 1, "--out", tmp_path / "out"
    altered = shutil.copytree(squares, tmp_path / "altered")
    original = checksum(squares)
    save(altered / "images/train/10.png", noise())
    assert checksum(altered) == original
    save(altered / "images/train/11.png", noise())
    assert checksum(altered) != original


def test_transfer_refuses_what_it_cannot_fit(squares, folders, model_path, tmp_path, capsys):
    boxes = write_squares(tmp_path / "boxes", outlines=False, count=3)
    more = write_squares(tmp_path / "more", False, (*CLASSES, "pink"), 3)
    empty = shutil.copytree(boxes, tmp_path / "empty")
    for file in empty.glob("labels/train/0[12].txt"):
        file.write_text("")
    for flags, message in [
        (("--task", "segment", "--data", boxes), "needs masks"),
        (("--task", "search", "--data", folders), "boxes or masks"),
        (("--task", "search", "--data", f"{boxes},{more}"), "'pink'"),
        (("--task", "search", "--data", empty), "No object"),
        (("--task", "search", "--data", empty, "--min-side", 0.125), "No object"),
        (("--task", "search", "--data", squares, "--min-side", 0.25), "from 1/256 to 1/5"),
        (("--task", "search", "--data", squares, "--policies", "fixed"), "ave compare"),
        (("--task", "reconstruct", "--data", squares), "Choose from"),
        (("--data", squares), "--examples is for"),
    ]:
        assert ave("transfer", *flags, "--model", model_path, *QUICK, "--out", tmp_path / "out") == 2
        assert message in capsys.readouterr().err
    assert not (tmp_path / "out/mapper.json").exists()


def test_a_broken_image_stops_the_fit_or_is_skipped(squares, model_path, tmp_path, capsys):
    data = shutil.copytree(squares, tmp_path / "data")
    (data / "images/train/03.png").write_bytes(b"broken")
    command = "transfer", "--task", "search", "--data", data, "--model", model_path, *QUICK, "--out", tmp_path / "out"
    assert ave(*command) == 2
    assert "--skip-broken" in capsys.readouterr().err
    assert ave(*command, "--skip-broken") == 0
    assert "03.png" in capsys.readouterr().err


def test_a_stored_mapper_gives_the_same_maps():
    expected = json.loads((STORED / "expected.json").read_text())
    assert_same(seen_in_grid(load_observer(STORED), Squares().image(0, 64)), expected, 2e-2)


def test_a_users_folder_under_the_shipped_name_is_opened_by_its_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(tiny_model(), "mapper-coco")
    with pytest.raises(AVEError, match="both a built-in model and a path"):
        load_observer("mapper-coco")
    assert load_observer("./mapper-coco").spec.belief_shape is None
    shutil.copytree(STORED, "mapper-coco", dirs_exist_ok=True)
    with pytest.raises(AVEError, match="a classifier and a map observer"):
        load_observer("./mapper-coco")
    assert load_observer("mapper-coco/mapper.json").spec.classes == CLASSES
    assert load_observer("mapper-coco/model.json").spec.belief_shape is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backbone": {"name": "needle-vit-v1", "fingerprint": "0"}}, "fitted to other weights"),
        ({"config": {"classes": ["one"], "scene_size": 64, "zooms": 1, "map_size": 8}}, "don't match"),
        ({"format": 3}, "Upgrade"),
    ],
)
def test_a_mapper_refuses_another_backbone_shape_or_format(change, message, tmp_path):
    record = shutil.copytree(STORED, tmp_path / "mapper") / "mapper.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    with pytest.raises(AVEError, match=message):
        load_observer(record.parent)


@pytest.mark.hub
def test_the_shipped_mapper_finds_a_cat_and_a_cup():
    observer = load_observer("mapper-coco")
    assert observer.spec.fingerprint == load_observer("mapper-coco-v1").spec.fingerprint
    cat = skimage.data.chelsea()[:, 75:375]
    cup = skimage.data.coffee()[:300, 140:440]
    grey = np.full_like(cat, 128)
    maps = seen_in_grid(observer, np.vstack([np.hstack([grey, cat]), np.hstack([cup, grey])]))
    for name, quadrant in (("cat", [0, 1]), ("cup", [1, 0])):
        logits = maps[observer.spec.classes.index(name)]
        assert (np.argwhere(logits == logits.max())[0] // 14).tolist() == quadrant
        assert logits.max() > 0
