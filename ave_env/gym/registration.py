"""The environment ids. They differ only in their default keywords."""

from typing import Any

import gymnasium as gym

ENVIRONMENTS: dict[str, dict[str, Any]] = {
    "AVE/Photos-v0": {"unlabelled": None},
    "AVE/ImageNet-v0": {"metric": "top1"},
    "AVE/COCO-v0": {"metric": "mAP"},
    "AVE/Needle-v0": {"data": "needle", "budget": 16},
    "AVE/Search-v0": {"task": "search"},
    "AVE/Segment-v0": {"task": "segment"},
    "AVE/Search-v1": {"task": "search", "mapper": "mapper-coco-v2", "opening": True},
    "AVE/Segment-v1": {"task": "segment", "mapper": "mapper-coco-v2", "opening": True},
    "AVE/Reconstruct-v0": {"task": "reconstruct", "unlabelled": True},
    "AVE/Detect-v0": {"task": "detect", "opening": True, "observation": "map"},
}


def register() -> None:
    for name, keywords in ENVIRONMENTS.items():
        gym.register(
            name,
            entry_point="ave_env.gym.single:GlimpseEnv",
            vector_entry_point="ave_env.gym.vector:GlimpseVectorEnv",
            kwargs=keywords,
            order_enforce=False,  # The core refuses a step before reset, with a clearer message.
            disable_env_checker=True,  # It can't read tensors, and the tests run the full checker.
        )
    # Its actions are text, so it is an environment of another class.
    gym.register("AVE/Answer-v0", "ave_env.gym.answer:AnswerEnv", order_enforce=False, disable_env_checker=True)
