"""A trained agent: a network, and a record of what it was trained with."""

from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from ave_agents.policies import Briefing, Policy
from ave_agents.referee import ModelId
from ave_agents.trained.pooling import PoolShape, TokenPool
from ave_agents.trained.runs import method_in, model_as_found, model_to_store
from ave_agents.trained.spotter import Spotter, SpotterShape
from ave_agents.trained.view_scorer import ScorerShape, ViewScorer
from ave_env.geometry import USUAL, Geometry, pyramid_actions, reaimed
from ave_env.scenes import Seen
from ave_env.support import AVEError, digest, to_numpy
from elastic_model.optimising import outside_autocast
from elastic_model.storage import load_bundle, record_path, save_bundle, stored_folder

WHOLE_SCENE = (0, 0, -1, -1)


class Agent(Policy):
    """Plays its most likely action, at any budget."""

    def __init__(self, network: nn.Module, record: dict[str, Any], name: str = "This agent") -> None:
        """`network` is a `ViewScorer`, a `Spotter`, or a `TokenPool` and its linear head in sequence."""
        self.network = network
        self.body = cast(Any, network[0] if isinstance(network, nn.Sequential) else network)
        self.record = record
        self.name = name
        rules = record["rules"]
        self.observation = rules["observation"]
        self.glimpse_grid: int = rules["glimpse_grid"]
        self.stop = rules["stop"]
        self.opening: bool = rules["opening"]
        self.env_settings = _needs(record)
        self.fit: str | None = record.get("fit", record.get("made_by", {}).get("settings", {}).get("fit"))
        """How its training scenes were made square. The first release didn't record that."""
        self.geometry = Geometry(record.get("min_side", USUAL.min_side))
        self.gflops = self.body.gflops(rules["budget"])
        self.cells = None
        if (on_map := self.observation == "map") or record["algorithm"] == "dqn":
            self.cells = pyramid_actions(record["levels"], on_map, self.glimpse_grid, self.stop, self.geometry)

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        self.gflops = self.body.gflops(briefing.budget)

    @torch.no_grad()
    @outside_autocast()
    def act(self, observation: Any) -> np.ndarray:
        device = next(self.network.parameters()).device
        seen: dict[str, Tensor] = {name: torch.as_tensor(part, device=device) for name, part in observation.items()}
        outputs = self.network(seen)
        if isinstance(self.body, TokenPool) and self.cells is None:
            actions = to_numpy(outputs.tanh() if self.body.shape.squashed else outputs)
        else:
            actions = to_numpy(outputs) if self.cells is None else self.cells[to_numpy(outputs.argmax(1))]
            actions = reaimed(actions, self.briefing.geometry) if hasattr(self, "briefing") else actions
        if self.opening:  # A user's own environment may have been made without the opening.
            begun = seen["mask"].any(1) if "mask" in seen else seen["left"][:, 0] < 1
            actions[~to_numpy(begun)] = WHOLE_SCENE[: actions.shape[1]]
        return actions

    def save(self, folder: str | Path) -> None:
        folder = Path(folder)
        self.seen.write(folder)
        stored = {"model": model_to_store(self.record["model"], folder), "network": self.body.shape._asdict()}
        save_bundle(folder, "agent", self.record | stored, self.network.state_dict())


def load_agent(path: str | Path) -> Agent:
    """A saved agent, from a folder or `hf-hub:REPOSITORY`. Its `act` takes a vector environment's observations.

    One from `ave train-method` names its observer as `model`.
    """
    place = stored_folder(path)
    record, tensors = load_bundle(place, "agent")
    folder = record_path(place, "agent").parent
    try:
        found = record | {"model": model_as_found(record["model"], folder)}
        with torch.device("meta"):
            agent = Agent(_network(record, tensors), found, str(path))
        agent.network.eval().load_state_dict(tensors, assign=True)
    except (KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise AVEError(f"The weights in {path} don't match its agent.json: {cause}") from None
    agent.fingerprint = digest(record)
    agent.seen = Seen.read(folder)
    if method_in(folder):
        agent.model = str(path if folder == place else folder)
    return agent


def _needs(record: dict[str, Any]) -> dict[str, Any]:
    """The settings of its training without which its actions or observations would mean something else."""
    model = record["model"]
    rules = record["rules"]
    needs = {
        "model": ModelId.of(model["name"], model["fingerprint"]),
        "resampling": model["resampling"],
        "min_side": record.get("min_side", USUAL.min_side),
        "opening": rules["opening"],
    }
    if rules["observation"] == "map":
        needs["metric"] = record["metric"]
    opening_grid = rules.get("opening_grid")
    # The model's own opening is left unset, so that it shrinks to fit a smaller budget.
    if opening_grid is None or opening_grid != model["opening_grid"]:
        needs["opening_grid"] = opening_grid or rules["glimpse_grid"]
    return needs


def _network(record: dict[str, Any], tensors: dict[str, Tensor]) -> nn.Module:
    if record["rules"]["observation"] == "map":
        return ViewScorer(ScorerShape(**record["network"]))
    if record["algorithm"] in ("supervised", "reinforce"):
        return Spotter(SpotterShape(**record["network"]))
    shape = PoolShape(**record["network"])
    return nn.Sequential(TokenPool(shape), nn.Linear(shape.features, len(tensors["1.bias"])))
