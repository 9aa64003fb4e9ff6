"""A head's loss, and the line between a class and the background that gives it the best mIoU."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from elastic_model.mapping.examples import Example
from elastic_model.mapping.fusion import UNSEEN, footprints, fuse, pair_maps
from elastic_model.mapping.head import Code, MapHead

DROPOUT = 0.2
GLIMPSE_CHANCE = 0.6
"""Of each glimpse being in an episode."""
TOKEN_WEIGHT = 2.0
LEAST_CLASSES = 15
"""With fewer classes the tokens' loss, which is a sum over them, would be too faint to calibrate the logits."""
CELL_WEIGHT = 2.0
POINTING_WEIGHTS = {"search": 1.0, "segment": 0.2}
TRIED_LOGITS = torch.arange(0, -3.1, -0.25)
MOST_EXAMPLES = 1000


class Loss(nn.Module):
    """Each token is held to every class that its data set lists, and the maps to the classes that are present."""

    def __init__(self, head: MapHead, task: str, spread: float, with_masks: bool, seed: int) -> None:
        super().__init__()
        self.head = head
        self.task = task
        self.spread = spread
        self.generator = torch.Generator().manual_seed(seed)
        self.slack = nn.Linear(head.width, 1) if with_masks else None
        """A box holds more than its object. Beside masks, this accounts for the rest, so that maps keep to outlines."""

    def forward(self, examples: Sequence[Example]) -> Tensor:
        """The mean over examples of one shape."""
        device = self.head.zoom_trust.device
        boxes = torch.stack([example.boxes for example in examples]).to(device)
        features = torch.stack([example.features for example in examples]).to(device)
        kept = torch.rand((len(examples), 1, features.shape[-1]), generator=self.generator) >= DROPOUT
        features = features * (kept / (1 - DROPOUT)).to(device)
        code = self.head(features, boxes)
        if self.slack:
            boxed = torch.tensor([not example.targets.from_masks for example in examples], device=device)
            code = code._replace(logits=code.logits + F.softplus(self.slack(features)) * boxed[:, None, None])
        return _token_loss(code.logits, examples) + self._map_loss(code, boxes, examples)

    def _map_loss(self, code: Code, boxes: Tensor, examples: Sequence[Example]) -> Tensor | float:
        config = self.head.config
        device = boxes.device
        targets = [example.targets for example in examples]
        rows = torch.cat([torch.full_like(own.classes, row) for row, own in enumerate(targets)])
        if not len(rows):
            return 0.0
        counted = torch.stack([own.cell_counted for own in targets])[rows].to(device).flatten(1).float()
        classes = torch.cat([own.classes for own in targets]).to(device)
        hits = torch.cat([own.hits for own in targets]).to(device).flatten(1)
        cover = torch.cat([own.cell_cover for own in targets]).to(device).flatten(1).float()

        opening = examples[0].opening
        glimpses = (boxes.shape[1] - opening) // config.glimpse_grid**2
        taken = torch.rand((len(examples), glimpses), generator=self.generator) < GLIMPSE_CHANCE
        taken = F.pad(taken.repeat_interleave(config.glimpse_grid**2, 1), (opening, 0), value=True)
        weights = code.trust.exp() * taken.to(device)[..., None]
        footprint = footprints(boxes, config.map_size, config.relief)
        # The opening alone must say where to look. A grid counts as much as the episode that it rivals.
        stages = [slice(opening), slice(None)] if glimpses else [slice(None)]
        losses = []
        for tokens in stages:
            part = Code(*(field[:, tokens] for field in code))
            maps = pair_maps(part, weights[:, tokens], footprint[:, tokens], rows.to(device), classes)
            cells = F.binary_cross_entropy_with_logits(maps, cover, counted)
            pointing = _pointing_loss(maps, hits, cover, self.spread)
            losses.append(CELL_WEIGHT * cells + POINTING_WEIGHTS[self.task] * pointing)
        return torch.stack(losses).mean()


def _token_loss(logits: Tensor, examples: Sequence[Example]) -> Tensor:
    cover = torch.zeros(logits.shape)
    for row, example in zip(cover, examples, strict=True):
        row[:, example.targets.classes] = example.targets.token_cover
    counted = torch.stack([example.targets.token_counted * example.targets.listed for example in examples])
    loss = F.binary_cross_entropy_with_logits(logits, cover.to(logits.device), counted.to(logits.device))
    return TOKEN_WEIGHT * max(logits.shape[-1], LEAST_CLASSES) * loss


def _pointing_loss(maps: Tensor, hits: Tensor, cover: Tensor, spread: float) -> Tensor:
    """With a place drawn by a softmax over the map: the loss of missing the goal, and of neglecting a part of it.

    The first sharpens the peak. The second, whose share is `spread`, keeps every candidate in the map, which a policy
    needs where the opening can't make out the goal.
    """
    chances = maps.log_softmax(1)
    missing = -chances.where(hits, -1e4).logsumexp(1) * hits.any(1)
    neglecting = -(chances * cover).sum(1) / cover.sum(1).clamp(min=1e-3)
    return ((1 - spread) * missing + spread * neglecting).mean()


@torch.no_grad()
def background_logit(head: MapHead, examples: Sequence[Example]) -> float:
    """The logit that a class must pass for the best mIoU on the examples with masks, or 0 if there are none.

    A calibrated head seldom gives even odds to a rare or small class, and one that is never answered has an IoU of 0.
    """
    masked = [example for example in examples if example.targets.from_masks]
    if not masked:
        return 0.0
    counted = masked[:: len(masked) // MOST_EXAMPLES + 1]
    agreed, answered, true = torch.stack([_overlaps(head, example) for example in counted]).sum(0)
    ious = agreed / (answered + true - agreed).clamp(min=1e-6)
    return float(TRIED_LOGITS[ious.sum(1).argmax()])


def _overlaps(head: MapHead, example: Example) -> Tensor:
    """In cells (3, tried logits, 1 + C), with background first: those rightly answered, those answered and the true."""
    size = head.config.map_size
    classes = len(head.config.classes)
    targets = example.targets
    boxes = example.boxes[None]
    maps = torch.full((1, size, size, classes), UNSEEN)
    code = head(example.features[None].float(), boxes)
    fuse(maps, torch.zeros(1, size, size), code, boxes, torch.ones(boxes.shape[:2]))
    peaks, likeliest = maps.flatten(0, 2).where(targets.listed, UNSEEN).max(1)
    answers = (1 + likeliest) * (peaks > TRIED_LOGITS[:, None])

    counted = targets.cell_counted.flatten().float()
    cover = torch.zeros(1 + classes, size**2)
    cover[1 + targets.classes] = targets.cell_cover.flatten(1).float()
    cover[0] = 1 - cover.sum(0)
    cover *= counted
    nothing = torch.zeros(len(TRIED_LOGITS), 1 + classes)
    agreed = nothing.scatter_add(1, answers, cover.gather(0, answers))
    answered = nothing.scatter_add(1, answers, counted.expand_as(answers))
    return torch.stack([agreed, answered, nothing + cover.sum(1)])
