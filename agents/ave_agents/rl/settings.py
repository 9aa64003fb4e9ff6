"""The settings of `ave train-agent`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from ave_env.support import AVEError, flag, require_between, require_choice, require_count, require_each

Algorithm = Literal["ppo", "sac", "supervised"]
MOST_IMITATED = 200_000
"""Their observations are held in memory."""
PLAYED_BY = ("budget", "glimpse_grid", "opening_grid", "observation", "stop", "opening")
"""The rules that an agent goes on to play by."""
FOR_RL = ("reward", "opening", "stop", "token_price", "rollout", "batch", "reuse", "gamma", "buffer_gb", "levels")


@dataclass(frozen=True)
class AgentSettings:
    """The defaults suit a fast observer, such as Needle's."""

    algorithm: Algorithm = "ppo"
    """ppo and sac are Stable-Baselines3's. supervised learns from the scenes' boxes to look at an object."""
    out: Path = Path("runs/train-agent")
    """The folder for the agent, its checkpoint and logs. Run again to resume, or with more --steps."""
    budget: int | None = None
    """Tokens: by default 16 for a classifier, and for a map observer as many as `ave compare` gives it."""
    glimpse_grid: int | None = None
    """A glimpse is this many patches wide: by default the model's own, which for a classifier is 2."""
    opening_grid: int | None = None
    """The opening is this many patches wide: by default the model's own, which for most is a glimpse's."""
    observation: Literal["tokens", "token_features", "map"] | None = None
    """Raw patches; the observer's features of them, which know more but cost a pass at every step; or the belief's
    map, on which ppo scores the cells of a pyramid. By default the map where the task has one, and else tokens."""
    reward: str = "dense"
    """dense, likelihood, final, sparse, or your own as module:attribute."""
    opening: bool = True
    """Spend the first glimpse on the whole scene, rather than learn where it goes."""
    stop: bool = False
    """Let the agent end an episode early. It needs a --token-price to want to."""
    token_price: float = 0.0
    """What each token costs in reward. Raise it for an agent that stops sooner."""
    min_crop: float | None = None
    """Train on flipped and off-centre crops, down to this side, so that the agent can't count on the middle.
    By default 0.6, and 1 for generated scenes."""
    crops: int | None = None
    """How many crops each scene gives: by default 16, or 2 where encodings are cached, as each is encoded apart."""
    imitate: int = 0
    """Before PPO, search this many scenes for good glimpses, and imitate what was found.
    On a map, the oracle tries glimpses in them, and the agent learns what each gains."""
    steps: int = 60_000
    n_envs: int = 64
    rollout: int = 1536
    """Steps that PPO gathers for each update."""
    batch: int = 256
    reuse: int = 4
    """How often each step is learned from: PPO's epochs, or SAC's replay ratio."""
    lr: float = 3e-3
    gamma: float = 0.9
    buffer_gb: float = 1.9
    """The most memory for SAC's replay buffer."""
    levels: int = 4
    """The most levels of the pyramid whose cells an agent scores on a map."""
    tune_every: int = 20_000
    """Steps between scores on the held-out scenes, each with a checkpoint."""
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("algorithm", self.algorithm, get_args(Algorithm))
        require_each(require_count, self, ("steps", "n_envs", "rollout", "reuse", "tune_every"))
        require_count("--crops", 1 if self.crops is None else self.crops)
        require_count("--batch", self.batch, low=2)
        require_count("--imitate", self.imitate, low=0, high=MOST_IMITATED)
        if self.imitate and self.algorithm != "ppo":
            raise AVEError(f"Only ppo can start by imitation. For {self.algorithm}, pass --imitate 0.")
        if self.opening_grid is not None and not self.opening:
            raise AVEError("--opening-grid needs an opening. Add --opening, or leave it out.")
        if self.algorithm == "supervised":
            self._refuse_what_only_rl_uses()
        require_between("--lr", self.lr, 0)
        require_between("--gamma", self.gamma, 0, 1)
        require_between("--buffer-gb", self.buffer_gb, 0)
        require_between("--min-crop", 1 if self.min_crop is None else self.min_crop, 0.05, 1)

    @property
    def rules(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PLAYED_BY}

    def rate(self, remaining: float) -> float:
        """The learning rate with this share of the run to go: level, then falling through the second half."""
        return self.lr * min(1.0, 0.05 + 2 * max(0.0, remaining))

    def _refuse_what_only_rl_uses(self) -> None:
        changed = [name for name in FOR_RL if getattr(self, name) != getattr(AgentSettings, name)]
        if self.observation not in (None, "tokens"):
            changed.append("observation")
        if changed:
            raise AVEError(f"{flag(changed[0])} is for RL. Leave it out with --algorithm supervised.")


PRESETS: dict[str, dict[str, Any]] = {
    "scratch": {},
    "photos": {"imitate": 3200, "opening": False, "reward": "final", "min_crop": 0.8, "steps": 24_576}
    | {"rollout": 4096, "batch": 512, "lr": 1e-4, "gamma": 1.0, "tune_every": 8192},
    "oracle": {"imitate": 2000, "observation": "map", "reward": "likelihood", "stop": True, "token_price": 1e-4}
    | {"min_crop": 1.0, "levels": 8, "steps": 16_384, "rollout": 4096, "batch": 512, "lr": 3e-4, "gamma": 0.5},
}  # fmt: skip
