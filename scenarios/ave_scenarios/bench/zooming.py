"""The episode of AVE/Answer-v0, with no model: how fast its tool calls are answered."""

import json
from collections.abc import Iterator
from itertools import cycle

import gymnasium as gym
import numpy as np
from PIL import Image

from ave_env.scenes import Samples
from ave_env.tasks import Call
from ave_scenarios.bench.timing import Bench, Case, warmed

PICTURES = 12
"""More than the environment keeps decoded, so that each new picture is read from its file."""
ZOOMS = 3
ROLLOUTS = 8
VIEW_PIXELS = 512**2


def zooming(bench: Bench) -> Iterator[Case]:
    """Each episode is a view of the whole picture and three calls, of which only the calls are counted."""
    size = (bench.size(3840, 960), bench.size(2160, 540))
    folder = bench.scratch / "questions"
    folder.mkdir()
    names = [f"{number}.jpg" for number in range(PICTURES)]
    photographs = Samples()
    for number, name in enumerate(names):
        Image.fromarray(photographs.image(number % len(photographs), 1024)).resize(size).save(folder / name, quality=90)
    rows = [json.dumps({"image": name, "question": "What is there?", "answer": "nothing"}) for name in names]
    (folder / "metadata.jsonl").write_text("\n".join(rows))
    env = gym.make("AVE/Answer-v0", data=folder)
    rng = np.random.default_rng(bench.seed)
    # Were Pillow to take turns from the same cycle, ours would come round to pictures that are still decoded.
    scenes = cycle(range(PICTURES))
    files = cycle(names)

    def boxes() -> list[list[int]]:
        sides = rng.integers(50, 400, (ZOOMS, 2))
        corners = rng.integers(1000 - sides)
        return np.hstack([corners, corners + sides]).tolist()

    def ours(rollouts: int) -> int:
        scene = next(scenes)
        for _ in range(rollouts):
            env.reset(options={"scene": scene})
            for box in boxes():
                env.step(Call.of({"bbox_2d": box}).written)
        return rollouts * ZOOMS

    def shown(picture: Image.Image) -> None:
        scale = np.sqrt(VIEW_PIXELS / (picture.width * picture.height))
        picture.resize((round(scale * picture.width), round(scale * picture.height)), Image.Resampling.BICUBIC)

    def pillow(reopens: bool) -> int:
        file = folder / next(files)
        picture = Image.open(file).convert("RGB")
        shown(picture)
        for box in boxes():
            picture = Image.open(file).convert("RGB") if reopens else picture
            shown(picture.crop(tuple((np.multiply(box, size * 2) // 1000).tolist())))
        return ZOOMS

    work = {"a new picture each episode": lambda: ours(1), f"{ROLLOUTS} rollouts a picture": lambda: ours(ROLLOUTS)}
    baselines = {"Pillow, opened each call": lambda: pillow(True), "Pillow, opened each episode": lambda: pillow(False)}
    yield warmed(Case("tool calls/s", dict(work), dict(baselines)))
