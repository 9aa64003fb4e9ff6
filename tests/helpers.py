"""Small scenes and models that the tests share."""

import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from ave_env.gym import ENVIRONMENTS
from ave_env.support.arrays import to_numpy
from ave_scenarios.cli import run
from elastic_model import ElasticViT, ModelConfig

ROOT = Path(__file__).parent.parent
CLASSES = ("blue", "green", "red")
COLOURS = {"blue": (40, 60, 200), "green": (40, 190, 60), "red": (200, 50, 40)}
OF_VIEWS = ("AVE/Detect-v0", "AVE/Answer-v0")
"""Their beliefs are no arrays, so their laws are tested beside their tasks."""
IDS_OF_PATCHES = [name for name in ENVIRONMENTS if name.endswith("-v0") and name not in OF_VIEWS]
SIMULATING = "simulated" in sys.modules  # after `pytest -p simulated`
needs_gpu = [pytest.mark.cuda, pytest.mark.skipif(not (SIMULATING or torch.cuda.is_available()), reason="no GPU")]
GPU = pytest.param("sim" if SIMULATING else "cuda", marks=needs_gpu)
TORCH_DEVICES = ["cpu", GPU]


def noise(height=64, width=64, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)


def tinted(name, seed, size=48):
    """A noisy image whose colour is its class."""
    return (0.6 * np.array(COLOURS[name]) + 0.4 * noise(size, size, seed)).astype(np.uint8)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG")
    return path


def png_bytes(pixels):
    Image.fromarray(pixels).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def class_folders(root, each=4):
    for number, name in enumerate(CLASSES):
        for index in range(each):
            save(root / name / f"{name}{index}.png", tinted(name, 1000 * number + index))
    return root


def tiny_model(classes=CLASSES, seed=0, **changes):
    torch.manual_seed(seed)
    sizes = {"width": 32, "depth": 2, "heads": 2, "patch_size": 8, "scene_size": 64, "native_grid": 4}
    return ElasticViT(ModelConfig(tuple(classes), **sizes | {"layer_scale": None} | changes)).eval()


def assert_same(first, second, tolerance=0.0):
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        for key in first:
            assert_same(first[key], second[key], tolerance)
    elif isinstance(first, list | tuple) and isinstance(second, list | tuple):
        for pair in zip(first, second, strict=True):
            assert_same(*pair, tolerance)
    else:
        first = to_numpy(first)
        second = to_numpy(second)
        assert first.shape == second.shape
        slack = 1 if tolerance and first.dtype == np.uint8 else tolerance
        np.testing.assert_allclose(first.astype(float), second.astype(float), atol=slack, rtol=0)


def ave(*arguments):
    """Run a command in this process, and return its exit status."""
    return run([str(argument) for argument in arguments])


def start(*arguments, env=None, **options):
    """Start Python in another process, on this tree."""
    path = os.pathsep.join(str(ROOT / folder) for folder in (".", "agents", "scenarios", "tests"))
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"} | (env or {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **options)


def python(*arguments, status=0, timeout=300, **options):
    process = start(*arguments, **options)
    output = process.communicate(timeout=timeout)[0]
    assert process.returncode == status, output
    return output


TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2")


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def trained(settings, source, observer, **options):
    """An agent, trained in this process."""
    from ave_agents.rl import train_agent
    from ave_env.episodes import Setup

    return train_agent(settings, Setup(source, observer, 1, **options))
