"""What an agent was trained with."""

from typing import Any

from ave_agents.rl.method_settings import MethodSettings
from ave_agents.rl.settings import PLAYED_BY
from ave_env.episodes import Setup


def method_agent_record(settings: MethodSettings, setup: Setup, made_by: dict[str, Any]) -> dict[str, Any]:
    rules = {name: getattr(settings.rules(settings.budget), name) for name in PLAYED_BY}
    return {"algorithm": "reinforce", "rules": rules} | trained_in(setup) | {"made_by": made_by}


def trained_in(setup: Setup) -> dict[str, Any]:
    spec = setup.spec
    return {
        "model": {name: getattr(spec, name) for name in ("name", "fingerprint", "resampling", "opening_grid")},
        "task": setup.non_default_settings.get("task"),
        "metric": setup.task.metric,
        "fit": setup.fit,
        "min_side": spec.min_side,
    }
