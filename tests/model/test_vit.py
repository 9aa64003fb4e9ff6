import math

import cv2
import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from ave_env import AVEError, Layout
from ave_env.geometry.boxes import split, unit_grid
from ave_env.geometry.layouts import random_patches
from ave_env.scenes.loaded.cache import SceneBatch
from ave_env.sensor.cutting import sense_layout
from elastic_model import from_timm, load_model, make_observer
from elastic_model.networks.positions import (
    BilinearTable,
    CircleCode,
    CornerCode,
    NearestTable,
    circle_distances,
    contracted,
)
from elastic_model.networks.precision import Int8Linear, autocast, int8_available
from elastic_model.observers.image_observers import CanvasObserver, StitchedObserver, timm_classifier
from elastic_model.observers.loading import load_observer
from helpers import TORCH_DEVICES, assert_same, noise, tiny_model

IMAGE = noise(224, 224)
GRID = Layout.repeat(unit_grid(14), 1)
PATCHES = torch.tensor(sense_layout(SceneBatch.stack([IMAGE]), GRID, 16, "bilinear"))


def normalised(image, settings):
    return ((torch.tensor(image) / 255 - torch.tensor(settings["mean"])) / torch.tensor(settings["std"])).permute(
        2, 0, 1
    )[None]


def randomised(model):
    """Fresh timm models have zero biases and tiny tokens, which would hide mistakes."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model.eval()


@pytest.mark.parametrize("reading", ["bilinear", "nearest"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vit_base_patch16_224", {}),
        ("deit3_base_patch16_224", {}),
        ("vit_base_patch16_224", {"global_pool": "avg"}),  # MAE, fine-tuned
        ("vit_base_patch16_224", {"global_pool": "avg", "fc_norm": False, "reg_tokens": 2, "qkv_bias": False}),
        ("vit_base_patch16_clip_224", {}),
    ],
)
@torch.no_grad()
def test_on_the_plain_grid_logits_equal_timms(name, options, reading):
    vit = randomised(timm.create_model(name, embed_dim=48, depth=3, num_heads=3, num_classes=7, **options))
    ours = from_timm(vit, reading)(PATCHES, torch.tensor(GRID.boxes)).logits
    assert_same(ours, vit(normalised(IMAGE, vit.pretrained_cfg)), 1e-4)


@pytest.mark.hub
@torch.no_grad()
def test_vit_b_equals_timms_forward_pass_on_the_same_weights():
    ours = load_model("vit-b")
    vit = timm.create_model("vit_base_patch16_224").eval()
    theirs = {name: t for name, t in ours.state_dict().items() if name.startswith(("blocks", "norm", "head"))}
    theirs["patch_embed.proj.weight"] = ours.embed.weight.reshape(768, 16, 16, 3).permute(0, 3, 1, 2)
    theirs |= {"patch_embed.proj.bias": ours.embed.bias, "cls_token": ours.prefix[None]}
    vit.load_state_dict(theirs | {"pos_embed": F.pad(ours.positions["bilinear"].table, (0, 0, 1, 0))[None]})
    for layer in vit.modules():
        layer.eps = 1e-12  # the hub model's
    assert_same(ours(PATCHES, torch.tensor(GRID.boxes)).logits, vit(normalised(IMAGE, vit.pretrained_cfg)), 1e-4)


@pytest.mark.parametrize("options", [{"qk_norm": True}, {"act_layer": "relu"}, {"global_pool": "map"}])
def test_a_vit_that_isnt_plain_is_refused(options):
    vit = randomised(timm.create_model("vit_base_patch16_224", embed_dim=48, depth=2, num_heads=3, **options))
    with pytest.raises(AVEError, match="canvas:"):
        from_timm(vit)


@pytest.mark.parametrize("device", TORCH_DEVICES)
@given(seed=st.integers(0, 999), pool=st.sampled_from(["token", "mean"]), tokens=st.booleans())
def test_order_padding_and_batching_change_nothing(device, seed, pool, tokens):
    rng = np.random.default_rng(seed)
    model = tiny_model(positions=("corners", "bilinear", "circle"), contracted_table=True, registers=1, pool=pool)
    observer = make_observer(model, device=device)
    patches = rng.integers(0, 256, (3, 9, 8, 8, 3), dtype=np.uint8)
    boxes = random_patches(27, (0.1, 1), rng).reshape(3, 9, 3)
    mask = rng.random((3, 9)) < 0.5
    mask[:, 4] = True
    together = observer.observe(patches, boxes, mask, tokens=tokens)
    for row in range(3):
        kept = rng.permutation(np.flatnonzero(mask[row]))
        alone = observer.observe(patches[row, kept][None], boxes[row, kept][None], mask[row, kept][None], tokens=True)
        assert_same(together.logits[row], alone.logits[0], 1e-5)
        if tokens:
            assert_same(together.tokens[row, kept], alone.tokens[0], 1e-5)
            assert_same(together.attention[row, kept], alone.attention[0], 1e-5)
            assert float(together.attention[row].sum()) == pytest.approx(1, abs=1e-5)


def test_the_corner_codes_values():
    code = CornerCode(768, 14)(torch.tensor([[32, 80, 48]]) / 224)[0]  # x, y, side in pixels
    for corner, pixels in enumerate((80, 32, 128, 80)):
        for k in (0, 1, 95):
            angle = pixels / 16 * 10000 ** (-k / 96)
            assert code[192 * corner + k] == pytest.approx(math.sin(angle), abs=1e-5)
            assert code[192 * corner + 96 + k] == pytest.approx(math.cos(angle), abs=1e-5)


@torch.no_grad()
def test_tables_are_read_at_the_centre():
    boxes = torch.tensor(random_patches(50, (0.01, 0.9), np.random.default_rng(0)))
    where = ((boxes[:, :2] + boxes[:, 2:] / 2) * 2 - 1)[None, None]
    for table, mode in ((BilinearTable(8, 5), "bilinear"), (NearestTable(8, 5), "nearest")):
        expected = F.grid_sample(table.table.T.reshape(1, 8, 5, 5), where, mode, "border", align_corners=False)
        assert_same(table(boxes), expected[0, :, 0].T, 1e-6)


def test_contraction_makes_a_coarse_grid_the_middle_of_the_native_one_and_keeps_scales_together():
    def shrunk(boxes):
        return contracted(torch.tensor(boxes)[None], torch.ones(1, len(boxes), dtype=torch.bool), 14)[0]

    assert_same(shrunk(unit_grid(4)), unit_grid(14).reshape(14, 14, 3)[5:9, 5:9].reshape(-1, 3), 1e-6)
    assert_same(shrunk(unit_grid(20)), unit_grid(20), 1e-6)
    wide, narrow = shrunk(np.float32([[0.25, 0, 0.5], [0.25, 0, 0.125]]))
    assert_same(wide[:2], narrow[:2])
    assert (float(wide[2]), float(narrow[2])) == pytest.approx((2 / 14, 0.5 / 14))


def test_cre_has_the_papers_distances_and_d_parameters():
    r = math.sqrt(2)
    assert_same(circle_distances(torch.tensor(unit_grid(3)), 3), [2, r, 2, r, 1, r, 2, r, 2], 1e-5)
    assert_same(circle_distances(torch.tensor(unit_grid(4)), 4), [2, r, r, 2, r, 1, 1, r, r, 1, 1, r, 2, r, r, 2], 1e-5)
    assert sum(parameter.numel() for parameter in CircleCode(768, 14).parameters()) == 768


def test_gflops_are_those_that_torch_counts():
    from torch.utils.flop_counter import FlopCounterMode

    model = tiny_model(registers=2, pool="mean")
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), FlopCounterMode(display=False) as counted:
        model(torch.zeros(1, 20, 8, 8, 3), torch.full((1, 20, 3), 0.3))
    assert model.config.gflops(np.array(20)) * 1e9 == pytest.approx(counted.get_total_flops())


@pytest.mark.parametrize("precision", ["bfloat16", "auto"])
def test_cheaper_precisions_stay_close(precision):
    exact, cheap = (make_observer(tiny_model(patch_size=16), precision=each) for each in ("float32", precision))
    assert_same(cheap.observe(PATCHES, *GRID, tokens=True).logits, exact.observe(PATCHES, *GRID).logits, 0.1)


@pytest.mark.skipif(not int8_available(), reason="int8 needs x86")
def test_int8_passes_values_and_gradients():
    torch.manual_seed(0)
    linear = torch.nn.Linear(96, 64)
    x = torch.randn(20, 96, requires_grad=True)
    upstream = torch.randn(20, 64)
    linear.weight.data.normal_(0, 0.1)
    outputs = [layer(x) for layer in (linear, Int8Linear(linear, backward=True))]
    for exact, rough in (outputs, [torch.autograd.grad(output, x, upstream)[0] for output in outputs]):
        assert (exact - rough).norm() < 0.05 * exact.norm()


@pytest.mark.skipif(not int8_available(), reason="needs an x86 CPU with AVX2")
@pytest.mark.parametrize(("low", "high"), [(0, 254), (-20, 234), (-127, 127), (-127, 3)])
def test_int8_spends_no_level_on_negatives_that_never_come(low, high):
    linear = torch.nn.Linear(2, 2).requires_grad_(False)
    x = torch.tensor([[low, high], [0.0, 0]])
    linear.weight.copy_(torch.tensor([[1, 0.5], [-0.25, 1]]))
    assert_same(Int8Linear(linear)(x), linear(x), 1e-3)


@pytest.mark.parametrize(
    ("name", "options"),
    [("resnet10t", {}), ("pvt_v2_b0", {}), ("swin_tiny_patch4_window7_224", {"embed_dim": 24, "depths": (1, 1, 1, 1)})],
)
@torch.no_grad()
def test_image_observers_equal_their_classifier_on_the_plain_grid(name, options):
    model = timm.create_model(name, num_classes=5, **options).eval()
    model.pretrained_cfg["input_size"] = (3, 224, 224)
    expected = model(normalised(IMAGE, model.pretrained_cfg))
    classifier = timm_classifier(model, name)
    for kind in (CanvasObserver, StitchedObserver):
        assert_same(kind(classifier).observe(PATCHES.numpy(), *GRID).logits, expected, 1e-4)
    shaken = GRID.boxes + np.float32([0.01, -0.01, -0.02])
    mask = np.arange(196)[None] != 15
    stitched = StitchedObserver(classifier).images(PATCHES.numpy(), shaken, mask)[0]
    holed = IMAGE.copy()
    holed[16:32, 16:32] = (124, 116, 104)
    assert_same(stitched, holed)


def test_a_split_patch_is_four_enlarged_quarters_at_four_times_the_cost(model_path):
    plain = load_observer(model_path)
    observer = load_observer(f"split:{model_path}")
    side = plain.spec.patch_size
    patches = np.random.default_rng(0).integers(0, 256, (2, 3, side, side, 3), np.uint8)
    boxes = np.float32([[[0, 0, 1], [0.5, 0.25, 0.25], [0.1, 0.7, 0.2]]] * 2)
    mask = np.array([[True, True, True], [True, False, True]])
    enlarged = [cv2.resize(patch, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC) for patch in np.concatenate(patches)]
    quarters = [picture[y : y + side, x : x + side] for picture in enlarged for y in (0, side) for x in (0, side)]
    cut = np.reshape(quarters, (2, 12, side, side, 3)), split(boxes, 2).reshape(2, 12, 3), mask.repeat(4, 1)
    belief = observer.observe(patches, boxes, mask, tokens=True)
    expected = plain.observe(*cut, tokens=True)
    assert_same(belief.logits, expected.logits, 0.01)
    assert_same(belief.attention[:, 2], expected.attention[:, 8:].sum(1), 0.01)
    assert belief.tokens.shape[:2] == (2, 3) and observer.spec.fingerprint != plain.spec.fingerprint
    assert observer.gflops(np.array([3])) == plain.gflops(np.array([12]))
    with pytest.raises(AVEError, match="not before painter"):
        load_observer("split:painter")


def test_glimpses_observed_apart_each_fill_the_scene_and_weigh_by_their_sharpness(model_path):
    plain = load_observer(model_path)
    observer = load_observer(f"apart:{model_path}")
    patches = np.random.default_rng(0).integers(0, 256, (2, 1, 4, 8, 8, 3), np.uint8)
    mask = np.ones((1, 4), bool)
    state = observer.initial_state(1)
    for glimpse, box in zip(patches, ([0, 0, 1], [0.5, 0.25, 0.25]), strict=True):
        boxes = split(np.float32([box]), 2)
        belief, state = observer.update(state, observer.encode(glimpse, boxes, mask), boxes, mask)
    wide, close = (plain.observe(glimpse, unit_grid(2)[None], mask).logits for glimpse in patches)
    assert_same(belief.logits, (wide + 4 * close) / 5, 1e-5)


def test_float32_on_cuda_turns_tf32_off_for_the_pass_alone():
    before = torch.backends.cudnn.conv.fp32_precision
    with autocast("float32", "cuda"):
        assert torch.backends.cudnn.conv.fp32_precision == torch.backends.cuda.matmul.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before != "ieee"
