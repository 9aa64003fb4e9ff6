"""`ave compare`: which policy gets the most from a budget?"""

from dataclasses import dataclass
from pathlib import Path

from ave_env.support import is_first_process
from ave_scenarios.evaluation import Comparison, compare


@dataclass(frozen=True)
class Settings(Comparison):
    out: Path = Path("runs/compare")


def run(settings: Settings) -> None:
    results = compare(settings)
    if is_first_process():
        print(f"\n{results}\n\n{results.finding}\nWrote {results.folder}/. Open report.html there.")
