"""The benchmark of zooming times the work that it names."""

import pytest

from ave_env.scenes.files.image_files import EncodedScenes
from ave_scenarios.bench.timing import Bench
from ave_scenarios.bench.zooming import zooming


@pytest.mark.parametrize("pillows_turns", [0, 7])
def test_each_new_picture_is_decoded_once_whatever_ran_before(tmp_path, monkeypatch, pillows_turns):
    (case,) = zooming(Bench(tmp_path, "cpu", "float32", seed=0, quick=True))
    decoded = []
    image = EncodedScenes.image
    monkeypatch.setattr(EncodedScenes, "image", lambda *given: decoded.append(given) or image(*given))
    for _ in range(2):
        for _ in range(pillows_turns):
            case.baselines["Pillow, opened each episode"]()
        for work in case.ours.values():
            decoded.clear()
            work()
            assert len(decoded) == 1
