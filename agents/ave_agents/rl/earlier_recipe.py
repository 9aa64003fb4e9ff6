"""Opens the checkpoint of a `train-method` run whose recipe began with random glimpses."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from ave_agents.rl.method_settings import MethodSettings
from ave_agents.rl.record import trained_in
from ave_agents.rl.settings import PLAYED_BY
from ave_agents.trained import Agent, Spotter, SpotterShape, method_in, write_method
from ave_env.episodes import Setup
from ave_env.scenes import SceneSource, Seen
from ave_env.support import AVEError, is_first_process, names_in, path_name
from ave_env.tasks import classification
from elastic_model import load_observer
from elastic_model.runs import checkpoint_in
from elastic_model.storage import load_bundle, write_model
from elastic_model.training import Architecture


def refuse_earlier_recipe(settings: MethodSettings, source: SceneSource) -> None:
    """Its steps can't be continued, so an unfinished run is first saved as the method that it had become."""
    record = checkpoint_in(settings.out)
    if record is None or "random_share" not in record["settings"]:
        return
    folder = settings.out
    if not method_in(folder):
        folder = folder / f"steps-{record['step']}"
        if is_first_process():
            _save_as_method(replace(settings, out=folder), source, *load_bundle(settings.out, "checkpoint"))
    raise AVEError(
        f"{settings.out} holds a run of an earlier release, which trained in another way. Its method is in {folder}. "
        f"To train its observer further, pass --model {path_name(folder)} and another --out."
    )


def _save_as_method(
    settings: MethodSettings, source: SceneSource, record: dict[str, Any], tensors: dict[str, Tensor]
) -> None:
    def weights_of(part: str) -> dict[str, Tensor]:
        prefix = f"weights/{part}."
        return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

    began = record["settings"]
    kept = {*names_in(Architecture), "policies", "budget", "glimpse_grid", "opening_grid"} - {"model"}
    settings = replace(settings, stem="", **{name: began[name] for name in kept & began.keys()})
    start = settings.starting_point(source)
    try:
        start.model.load_state_dict(weights_of("observer"))
    except RuntimeError:
        raise AVEError(f"{settings.out.parent} holds a run with another --model or other classes.") from None
    made_by = {"command": "train-method", "settings": began | {"steps": record["step"]}}
    seen = (
        start.seen
        | Seen.read(settings.out.parent / "scenes/fitted")
        | Seen.read(settings.out.parent / "scenes/held-out")
    )
    write_model(settings.out, start.model.config, start.model.state_dict(), None, made_by, seen)
    if settings.has_agent:
        spotter = Spotter(SpotterShape(began["agent_cells"], began["agent_width"]))
        spotter.load_state_dict(weights_of("agent"))
        setup = Setup(source, load_observer(settings.out), 1, task=classification(source), fit=began["fit"])
        rules = {name: getattr(settings.rules, name) for name in PLAYED_BY}
        agent = Agent(spotter, {"algorithm": "reinforce", "rules": rules, "made_by": made_by} | trained_in(setup))
        agent.seen = seen
        agent.save(settings.out)
    write_method(settings.out, {"policy": settings.policies, "made_by": made_by})
