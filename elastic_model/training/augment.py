"""DeiT III's augmentation, and PatchMix. A loader only crops, and the rest is applied to the patches on the device."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ave_env.scenes import Crop
from ave_env.support import like

GREY, SOLARISED, BLURRED, UNTOUCHED = range(4)
BRIGHTNESS, CONTRAST, COLOUR = range(3)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def random_crop(pixels: np.ndarray, min_area: float, rng: np.random.Generator) -> np.ndarray:
    """A random share of the area, at an aspect from 3:4 to 4:3. The sensor makes it square."""
    height, width = pixels.shape[:2]
    area = rng.uniform(min_area, 1) * height * width
    aspect = math.exp(rng.uniform(-1, 1) * math.log(4 / 3))
    return Crop.random(pixels.shape, (math.sqrt(area / aspect), math.sqrt(area * aspect)), rng).pixels(pixels)


class Augmentation(NamedTuple):
    """What to do to each of B scenes."""

    effects: np.ndarray
    """(B,): 3-Augment's choice."""
    blurs: np.ndarray
    """(B,): the deviation of the blur, as a fraction of the scene."""
    jitters: np.ndarray
    """(B, 3): brightness, contrast and colour, in the order in which they are changed."""
    factors: np.ndarray
    """(B, 3), in that order."""

    @classmethod
    def draw(cls, count: int, three_augment: bool, colour_jitter: float, rng: np.random.Generator) -> "Augmentation":
        effects = rng.integers(3, size=count) if three_augment else np.full(count, UNTOUCHED)
        blurs = rng.uniform(0.1, 2, count) / 224
        jitters = rng.random((count, 3)).argsort(1)
        factors = rng.uniform(1 - colour_jitter, 1 + colour_jitter, (count, 3))
        return cls(effects, blurs.astype(np.float32), jitters, factors.astype(np.float32))

    def of(self, rows: np.ndarray) -> "Augmentation":
        return Augmentation(*(part[rows] for part in self))

    def apply(self, patches: Tensor, boxes: Tensor, mask: Tensor) -> Tensor:
        """Patches (B, T, P, P, 3), as floats from 0 to 255. Nothing here waits for the device."""
        effects, blurs, jitters, factors = map(np.asarray, self)
        x = patches.to(torch.float32, copy=True)
        grey, solarised, blurred = (like(np.flatnonzero(effects == each), x) for each in (GREY, SOLARISED, BLURRED))
        x[grey] = _grey(x[grey]).expand(-1, -1, -1, -1, 3)
        x[solarised] = torch.minimum(x[solarised], 255 - x[solarised])
        x[blurred] = _blurred(x[blurred], like(blurs, x)[blurred, None] / boxes[blurred, :, 2].clamp(min=1e-6))
        shares = like(mask / mask.sum(1, keepdim=True), x)
        for kinds, amounts in zip(like(jitters.T, x), like(factors.T, x), strict=True):
            kinds = kinds[:, None, None, None, None]
            shades = _grey(x)
            mean = (shades.mean((2, 3, 4)) * shares).sum(1)[:, None, None, None, None]
            faded = torch.where(kinds == COLOUR, shades, mean * (kinds == CONTRAST))
            x = torch.lerp(faded.expand_as(x), x, amounts[:, None, None, None, None]).clamp_(0, 255)
        return x


def _grey(patches: Tensor) -> Tensor:
    return (patches * like(LUMA, patches)).sum(-1, keepdim=True)


def _blurred(patches: Tensor, deviations: Tensor) -> Tensor:
    """By a Gaussian whose deviation (B, T) is a fraction of the patch. It stays within each patch."""
    side = patches.shape[2]
    middles = torch.arange(side, device=patches.device) / side
    weights = (-(((middles[:, None] - middles) / deviations[..., None, None]) ** 2) / 2).softmax(-1)
    down = torch.einsum("btik,btkjc->btijc", weights, patches)
    return torch.einsum("btjl,btilc->btijc", weights, down)


class Tokens(NamedTuple):
    """A batch that has been sensed. To mix it, each scene is paired with its mirror in the batch."""

    patches: Tensor
    boxes: Tensor
    mask: Tensor
    targets: Tensor  # (B, C)


def patchmix(batch: Tokens, share: float) -> Tokens:
    """The first ⌊share·N⌋ tokens stay; the rest, pixels and boxes, are the partner's. Labels follow the counts."""
    kept = int(share * batch.mask.shape[1])
    patches, boxes, mask = (torch.cat([part[:, :kept], part.flip(0)[:, kept:]], dim=1) for part in batch[:3])
    own = like((mask[:, :kept].sum(1) / mask.sum(1).clamp(min=1))[:, None], batch.targets)
    return Tokens(patches, boxes, mask, own * batch.targets + (1 - own) * batch.targets.flip(0))


def mixup(batch: Tokens, share: float) -> Tokens:
    """Blends each patch with the partner's. Partners must have been sensed through the same boxes."""
    patches, targets = (
        torch.lerp(part.flip(0).float(), part.float(), share) for part in (batch.patches, batch.targets)
    )
    return batch._replace(patches=patches, targets=targets)
