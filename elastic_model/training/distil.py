"""What an adapter learns from: a partial view of a scene, set against the teacher's full one."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ave_env.geometry import Layout
from ave_env.scenes import SceneBatch
from ave_env.sensor import sense_layout
from elastic_model.networks import ElasticViT
from elastic_model.observers import quartered
from elastic_model.training.sampling import StudentView
from elastic_model.training.teacher import inner_states, pooled

TEMPERATURE = 2.0
WEIGHTS = {"divergence": 0.5, "summary": 3.0, "tokens": 3.0, "inner": 9.0}
"""With few photographs, a student soon memorises their logits. So it must also match the teacher's inner tokens."""


class Losses(NamedTuple):
    """Each is (B,)."""

    divergence: Tensor
    summary: Tensor
    tokens: Tensor
    inner: Tensor
    agrees: Tensor

    @property
    def total(self) -> Tensor:
        return torch.stack([weight * getattr(self, name) for name, weight in WEIGHTS.items()]).sum(0)


def distillation_losses(student: ElasticViT, examples: list[StudentView], spread: tuple[Tensor, Tensor]) -> Losses:
    """`spread` standardises inner tokens, a few of whose channels would otherwise swamp the rest.

    The examples are all split, or none is.
    """
    layout = Layout.stack([example.boxes for example in examples])
    device = student.prefix.device
    scenes = SceneBatch.stack([example.pixels for example in examples])
    patches = sense_layout(scenes, layout, student.config.patch_size, student.config.resampling)
    framed = np.stack([example.frame for example in examples])
    patches, boxes, frames = (torch.from_numpy(array).to(device) for array in (patches, layout.boxes, framed))
    real = torch.from_numpy(layout.mask)
    if examples[0].split:
        patches, boxes, real = quartered(patches, boxes, real)
    mask = real.to(device)
    with inner_states(student, real.numpy()) as states:
        belief = student(patches, boxes, real, tokens=True)

    with torch.no_grad():
        near, far = (frames[:, :1] + frames[:, 1:] * at for at in (boxes[..., :2], boxes[..., :2] + boxes[..., 2:]))
        corners = zip(examples, torch.minimum(near, far), torch.maximum(near, far), strict=True)
        each = [pooled(e.teacher.tokens, low[: e.tokens], high[: e.tokens]) for e, low, high in corners]
        targets = torch.cat(each, dim=1).float()
        summary = torch.stack([e.teacher.summary for e in examples])
        logits = student.head(summary).float()  # The head is frozen, so it is the teacher's too.

    def token_error(ours: Tensor, theirs: Tensor) -> Tensor:
        errors = boxes.new_zeros(mask.shape).masked_scatter(mask, 1 - F.cosine_similarity(ours.float(), theirs))
        return errors.sum(1) / mask.sum(1)

    inner = boxes.new_zeros(len(boxes))
    for state, target, mean, deviation in zip(states, targets, *spread, strict=False):
        inner = inner + token_error((state - mean) / deviation, (target - mean) / deviation) / len(states)
    ours, theirs = ((values.float() / TEMPERATURE).log_softmax(-1) for values in (belief.logits, logits))
    # A few small patches can't tell what the whole scene is, except to a student that knows it by heart.
    coverage = boxes[..., 2].square().sum(1).clamp(max=1).sqrt()
    return Losses(
        coverage * TEMPERATURE**2 * (theirs.exp() * (theirs - ours)).sum(-1),
        coverage * (1 - F.cosine_similarity(belief.summary.float(), summary)),
        token_error(belief.tokens[mask], targets[-1]),
        inner,
        belief.logits.argmax(-1) == logits.argmax(-1),
    )
