"""From an environment's keywords to its episodes."""

from collections.abc import Iterable
from typing import Any

from ave_env.episodes import NO_KEYWORDS, Episodes, Rules, Setup, SetupSettings, open_observer
from ave_env.observers import AnyObserver
from ave_env.scenes import SceneSource, open_scenes
from ave_env.support import AVEError, names_in, require_choice
from ave_env.tasks import USUAL_MAPPER, classification, resolve_task

RENDER_MODES = ["human", "rgb_array"]
DATA_KEYWORDS = ("split", "labels")
OWN_KEYWORDS = ("data", "unlabelled", "model", "precision", "render_mode", "metric", "goal", "mapper")
RULE_KEYWORDS = [name for name in names_in(Rules) if name not in NO_KEYWORDS]
KEYWORDS = (*OWN_KEYWORDS, *DATA_KEYWORDS, *RULE_KEYWORDS, *names_in(SetupSettings))
FIRST_MAPPER = "mapper-coco"
IDS = {"top1": "AVE/ImageNet-v0", "mAP": "AVE/COCO-v0", "agreement": "AVE/Photos-v0"}


class KeywordError(AVEError, TypeError):
    """Worded as Python's own. TorchRL tries keywords such as `frameskip`, and drops them only on those words."""


def open_episodes(count: int, keywords: dict[str, Any]) -> Episodes:
    for name in keywords:
        _require_known(name)
    if (render_mode := keywords.get("render_mode")) is not None:
        require_choice("render_mode", render_mode, RENDER_MODES)
    source = _open_source(keywords)
    if keywords.get("metric") and keywords.get("task") is None:
        keywords = keywords | {"task": classification(source)}
    observer = _open_observer(keywords, source)
    setup = Setup(source, observer, count, **_given(keywords, names_in(SetupSettings)))
    rules = Rules.suited_to(setup.spec, **_given(keywords, RULE_KEYWORDS))
    rules.require_a_first_step()
    return Episodes(setup, rules, count, drawn=render_mode is not None)


def _require_known(name: str) -> None:
    try:
        require_choice("keyword", name, KEYWORDS)
    except AVEError as error:
        advice = str(error).partition(". ")[2]
        raise KeywordError(f"The environment got an unexpected keyword argument {name!r}. {advice}") from None


def already_open(keywords: dict[str, Any], setup: Setup) -> dict[str, Any]:
    """The same keywords, with the scenes and the observer that they opened."""
    kept = {name: value for name, value in keywords.items() if name not in (*DATA_KEYWORDS, "precision")}
    return kept | {"data": setup.source, "model": setup.observer}


def _given(keywords: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: keywords[name] for name in names if name in keywords}


def _open_source(keywords: dict[str, Any]) -> SceneSource:
    """An id's `metric`, and the `unlabelled=None` of AVE/Photos-v0, hold only while no task is given."""
    own_task = keywords.get("task") is not None
    metric = keywords.get("metric")
    unlabelled = keywords.get("unlabelled", False)
    unlabelled = not own_task if unlabelled is None else unlabelled
    if keywords.get("data") is None and metric:
        raise AVEError('This environment needs data="path/to/scenes". AVE/Photos-v0 and AVE/Needle-v0 need none.')
    split = keywords.get("split")  # An environment is for training, which must not see the scenes that are scored.
    source = open_scenes(
        keywords.get("data"), split or "train", keywords.get("labels"), unlabelled, any_split=not split
    )
    found = resolve_task(classification(source), source).metric
    if metric and not own_task and not unlabelled and found != metric:
        raise AVEError(f"This environment scores by {metric}, but the data's labels suit {found}: use {IDS[found]}.")
    return source


def _open_observer(keywords: dict[str, Any], source: SceneSource) -> AnyObserver | None:
    model = keywords.get("model", "default")
    if model is None:
        return None
    if isinstance(model, str) and model == "default":
        model = resolve_task(keywords.get("task"), source).default_model(source)
        if model == USUAL_MAPPER:  # An id keeps the map observer that it was released with.
            model = keywords.get("mapper", FIRST_MAPPER)
    arithmetic = keywords.get("device", "cpu"), keywords.get("precision", "float32")
    return open_observer(model, source, keywords.get("task"), *arithmetic)
