"""The episodes that a report shows: which they are, and each one again as pictures and words."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from ave_agents.referee import Referee
from ave_env.episodes import usual_budget
from ave_env.geometry import Layout, around, centred, split
from ave_env.scenes import Crop
from ave_env.sensor import paint
from ave_env.support import to_numpy
from ave_env.tasks import Depiction, brief
from ave_scenarios.evaluation.scores import Scored
from ave_scenarios.reporting import SIZE, seen

EPISODES = 4
MOST_POLICIES = 12
TELLING_BUDGET = 32
FEW_PATCHES = 4
"""Where a step has more patches than this, steps are drawn without them, as their lines would bury the scene."""
MOST_DETECTIONS = 30
CLOSE_UP_CANVAS = 2048
CLOSE_UP_MARGIN = 1.3


def at_one_budget(scores: Sequence[Scored]) -> list[Scored]:
    """The first model's and the methods' scores, at a budget where they look differently, yet with few boxes."""
    spec = scores[0].setup.spec
    telling = max(TELLING_BUDGET, usual_budget(spec) if spec.opening_grid else 4 * spec.glimpse_grid**2)
    layouts: dict[int, set[bytes]] = {}
    for scored in scores:
        layouts.setdefault(scored.entry.budget, set()).add(scored.outcomes["layout_hash"].tobytes())
    budget = min(layouts, key=lambda each: (len(layouts[each]) == 1, abs(each - telling), each))
    shown = [each for each in scores if each.entry.budget == budget and not each.judged and each.pairs_with(scores[0])]
    shared = next((each.player for each in shown if not each.entry.is_method), None)
    return [each for each in shown if each.entry.is_method or each.player is shared][:MOST_POLICIES]


def spread_out(scored: Scored) -> list[int]:
    """A few episodes, far apart, each from another image. Goals vary, as the first is so often `person`."""
    pictured = np.array(sorted(scored.logs))
    firsts = np.sort(pictured[np.unique(scored.outcomes["origin"][pictured], return_index=True)[1]])
    chosen = firsts[np.unique(np.arange(EPISODES) * len(firsts) // EPISODES)]
    scenes = scored.outcomes["scene"]
    offers = (pictured[scenes[pictured] == scenes[first]] for first in chosen)
    return [int(offer[column % len(offer)]) for column, offer in enumerate(offers)]


def most_disputed(shown: Sequence[Scored]) -> tuple[list[int], int]:
    """A few episodes in which the policies differ most, each from another image; and in how many they differ."""
    first = shown[0]
    spread = np.ptp(np.array([scored.outcomes["outcome"] for scored in shown], float), axis=0)
    by_image: dict[int, int] = {}
    for place in sorted(first.logs, key=lambda each: (-spread[each], each)):
        by_image.setdefault(int(first.outcomes["origin"][place]), place)
    return list(by_image.values())[:EPISODES], int(np.count_nonzero(spread))


def most_typical(shown: Sequence[Scored]) -> int | None:
    """The episode whose outcomes follow the policies' scores most closely, if they differ in it."""
    outcomes = np.array([scored.outcomes["outcome"] for scored in shown], float)
    agreement = (outcomes.mean(1) - outcomes.mean()) @ outcomes
    place = max(shown[0].logs, key=lambda each: agreement[each], default=None)
    return place if place is not None and np.ptp(outcomes[:, place]) else None


class Replay(NamedTuple):
    """All that the gallery and the page draw of an episode. Its pictures are square."""

    scene: np.ndarray
    """With the task's layer for the truth."""
    seen: np.ndarray
    """What the observer saw, with the task's layer for the belief. For an observer of views, the latest view."""
    boxes: np.ndarray
    """The patches (K, 3), glimpses or views (K, 4) to outline."""
    glimpses: np.ndarray
    """In order; none for a layout that was sensed at once."""
    targets: np.ndarray
    """The objects (K, 4) that the task asks to outline."""
    detections: np.ndarray
    """The belief's boxes (K, 4), the likeliest first."""
    labels: list[str]
    """One for each of those, with its confidence."""
    text: Sequence[str]
    answer: tuple[float, float] | None
    extent: tuple[float, float]
    """The part of `scene` that the scene fills."""
    seen_is_view: bool
    tokens: int
    is_right: bool | None
    """None for a task whose outcomes are a matter of degree."""
    verdict: str
    """With the answer in words, unless the answer is a place."""


def step_count(scored: Scored, place: int) -> int:
    return int(scored.logs[place].steps.max(initial=0)) + 1


def replay(scored: Scored, place: int, after: int | None = None) -> Replay:
    """At its end, or `after` so many steps. An observer of views isn't asked again, so only its end has an answer."""
    setup = scored.setup
    task = setup.task
    log = scored.logs[place]
    is_whole = after is None or after >= step_count(scored, place)
    steps = log.steps if is_whole else np.where(log.steps < after, log.steps, -1)
    sensed = (log.boxes[:, 2] > 0) & (steps >= 0)
    boxes = log.boxes[sensed]
    episode = {name: values[place] for name, values in scored.outcomes.items()}
    goal = int(episode["goal"])
    with Referee(setup, np.array([episode["scene"]]), goal=goal) as referee:
        (scene,) = referee.scenes
        pixels = to_numpy(scene.pixels).copy()
        width, height = referee.geometry.extents(1)[0].tolist()
        shown = Depiction()
        if log.depiction is not None:
            shown = Depiction(**log.depiction) if is_whole else Depiction(objects=log.depiction["objects"])
        elif (has_map := len(setup.spec.logits_shape) > 1) or not is_whole:
            rollout = referee.replay(Layout(log.boxes[None], sensed[None]), steps[None])
            if not is_whole:
                episode = {name: values[0] for name, values in referee.outcomes(rollout).items()}
            if has_map:  # A list of logits has nothing to lay over a scene.
                shown = task.depict(scene, task.offered(scene)[goal], rollout.belief[0], referee.truth()[0])

    verdict = task.verdict(float(episode["outcome"]))
    if not shown.answer:
        verdict = f"{brief(verdict)} {task.describe(episode)[1]}"
    if log.depiction is None:
        view = _under(seen(setup, pixels, boxes), shown.belief_layer)
        boxes, glimpses = _outlined(boxes, steps[sensed], is_stepped=step_count(scored, place) > 1)
    else:
        view = _view(scored, place, boxes[-1]) if len(boxes) else seen(setup, pixels, np.zeros((0, 3)))
        glimpses = boxes
        verdict = verdict if is_whole else ""
    detections, labels = _likeliest(shown)
    return Replay(
        scene=_under(pixels, shown.truth_layer),
        seen=view,
        boxes=boxes,
        glimpses=glimpses,
        targets=np.zeros((0, 4)) if shown.objects is None else shown.objects[:, :4],
        detections=detections,
        labels=labels,
        text=shown.text,
        answer=shown.answer,
        extent=(width, height),
        seen_is_view=log.depiction is not None,
        tokens=int(log.tokens[steps >= 0].sum()),
        is_right={"✓": True, "✗": False}.get(verdict[:1]),
        verdict=verdict,
    )


def _outlined(patches: np.ndarray, steps: np.ndarray, is_stepped: bool) -> tuple[np.ndarray, np.ndarray]:
    """The boxes to draw, and the glimpses."""
    each_step = [patches[steps == step] for step in np.unique(steps)] if is_stepped else []
    glimpses = np.array([around(step) for step in each_step]).reshape(-1, 3)
    return glimpses if max(map(len, each_step), default=0) > FEW_PATCHES else patches, glimpses


def _likeliest(shown: Depiction) -> tuple[np.ndarray, list[str]]:
    boxes = np.zeros((0, 5)) if shown.boxes is None else np.reshape(shown.boxes, (-1, 5))
    order = np.argsort(-boxes[:, 4], kind="stable")[:MOST_DETECTIONS]
    names = shown.labels if len(shown.labels) else [""] * len(boxes)
    return boxes[order, :4], [f"{names[row]} {boxes[row, 4]:.2f}".strip() for row in order]


def _under(pixels: np.ndarray, layer: np.ndarray | None) -> np.ndarray:
    """No larger than a report needs."""
    image = Image.fromarray(pixels).convert("RGBA")
    image.thumbnail((3 * SIZE, 3 * SIZE))
    if layer is not None:
        image.alpha_composite(Image.fromarray(layer).resize(image.size, Image.Resampling.BILINEAR))
    return np.asarray(image.convert("RGB"))


def _painted(scored: Scored, place: int, sensed: np.ndarray, drawn: np.ndarray, size: int) -> np.ndarray:
    """The patches at the boxes `sensed`, painted at the boxes `drawn`."""
    setup = scored.setup
    slots = setup.cache.acquire(scored.outcomes["scene"][[place]])
    try:
        patches = to_numpy(setup.patches(slots, Layout.repeat(sensed, 1)))
    finally:
        setup.cache.release(slots)
    return paint(patches, *Layout.repeat(drawn, 1), size)[0]


def _view(scored: Scored, place: int, rectangle: np.ndarray) -> np.ndarray:
    """That part of the scene, at the top left of a white square."""
    x, y, width, height = rectangle.tolist()
    side = max(width, height)
    corner = np.minimum([x, y], 1 - side)  # The square around it must lie in the scene's own.
    across = math.ceil(SIZE / scored.setup.spec.patch_size)
    boxes = split(np.array([*corner, side]), across)
    square = _painted(scored, place, boxes, split(np.array([0.0, 0.0, 1.0]), across), SIZE)
    left, top, right, bottom = np.rint(SIZE / side * (np.array([x, y, x + width, y + height]) - np.tile(corner, 2)))
    view = Image.new("RGB", (SIZE, SIZE), "white")
    view.paste(Image.fromarray(square).crop((left, top, right, bottom)))
    return np.asarray(view)


def close_up(scored: Scored, place: int, episode: Replay) -> tuple[np.ndarray, int]:
    """The one target as the patches show it, and the pixels across it in the sharpest patch that holds its middle."""
    (target,) = episode.targets
    middle = target[:2] + target[2:] / 2
    boxes = scored.logs[place].boxes
    boxes = boxes[boxes[:, 2] > 0]
    canvas = _painted(scored, place, boxes, boxes, CLOSE_UP_CANVAS)
    x, y, side = centred(middle, np.array(CLOSE_UP_MARGIN * target[2:].max()), episode.extent).tolist()
    holding = boxes[((boxes[:, :2] <= middle) & (middle <= boxes[:, :2] + boxes[:, 2:])).all(1), 2]
    across = round(float(scored.setup.spec.patch_size * target[2] / holding.min(initial=np.inf)))
    return Crop(x, y, side, side).pixels(canvas), across
