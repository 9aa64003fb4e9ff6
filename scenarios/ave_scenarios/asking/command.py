"""Flags and files for `ave ask`."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tyro.conf import Positional

from ave_env.scenes import BrokenSceneError, is_image
from ave_env.support import AVEError, progress, say, write_json
from ave_scenarios.asking.asker import Asker
from ave_scenarios.finding import pictures_in
from ave_scenarios.reporting import Report, printable, run_record

FORMAT = 1


@dataclass(frozen=True)
class Settings:
    pictures_and_question: Positional[tuple[str, ...]] = ()
    """Pictures, folders or patterns, and last the question, in quotes: car.jpg "What is the license plate number?"."""
    model: str | None = None
    """smolvlm, the default; a Transformers model, as hf-hub:REPOSITORY or a folder; or openai:NAME, for the server
    at OPENAI_BASE_URL."""
    options: tuple[str, ...] = ()
    """Answers to choose from, each in quotes of its own."""
    policy: str | None = None
    """What chooses where to look: by default self for a model that can call tools, and else seek."""
    budget: int | None = None
    """The most image tokens for each picture: by default two views for smolvlm, and four for most others."""
    device: str = "auto"
    precision: Literal["float32", "bfloat16", "int8", "auto"] = "auto"
    """auto is bfloat16 where the hardware has it, and else float32."""
    out: Path = Path("runs/ask")
    """The folder for answers.json, and for a picture of where each answer looked."""


def run(settings: Settings) -> None:
    *paths, question = settings.pictures_and_question or ("",)
    if not paths or (is_image(question) and Path(question).is_file()):
        raise AVEError('Give pictures, and then the question: ave ask car.jpg "What is the license plate number?"')
    pictures, _, notes = pictures_in(paths)
    for note in notes:
        say(note)
    report = Report(settings.out)
    asker = Asker(
        question,
        settings.options,
        settings.model,
        settings.policy,
        settings.budget,
        settings.device,
        settings.precision,
    )
    results: list[dict[str, Any]] = []
    unreadable = []
    try:
        for number, picture in enumerate(progress(pictures, "Asking", unit=" pictures"), 1):
            try:
                answered = asker.ask(picture.open())
            except BrokenSceneError as error:  # The other pictures' answers are worth having.
                unreadable.append({"image": picture.name, "error": str(error)})
                continue
            stem = re.sub(r'[?*:"<>|\\]', "_", f"{number}-{printable(Path(picture.name).stem)[:60]}")
            report.figure(stem, answered.figure(), ["png"])
            results.append({"image": picture.name} | answered.as_dict() | {"path_picture": f"{stem}.png"})
            answer = printable(answered.text) or f"No answer. {printable(answered.replies[-1])}"
            say(f"{printable(picture.name)}: {answer}" if len(pictures) > 1 else answer)
    finally:  # A failed request or a Ctrl-C keeps the answers so far.
        if results:
            record = {"kind": "answers", "format": FORMAT, "results": results, "unreadable": unreadable}
            write_json(report.draft / "answers.json", record | {"pictures": len(pictures)})
            spec = asker.observer.spec
            report.finish(run_record("ask", settings, {f"model {spec.name}": spec.fingerprint}))
    for each in unreadable[:-1]:
        print(each["error"], file=sys.stderr)
    if unreadable:
        raise AVEError(unreadable[-1]["error"])
