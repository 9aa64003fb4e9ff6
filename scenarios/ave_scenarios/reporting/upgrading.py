"""Runs that earlier releases stored, brought up to today's form as they are read. No other code knows of them."""

import re
from pathlib import Path
from typing import Any

from ave_env.support import BUILT_IN, parse_settings, split_list

COLLAGE_V1_DEFAULTS = {"target": 1 / 12, "distractors": 2, "sheets": 0}
"""The settings of a plain `collage` in format 1 of runs and trajectories, and formats 1 and 2 of episodes."""
FIGURE = r"\.(png|pdf|svg)"
TABLE = r"\.(md|tex)"
UNLISTED = {
    "compare": rf"(results|differences|tokens_needed|groups|seeds|scenes|steps)\.csv|results{TABLE}|report\.html"
    rf"|(steps|accuracy|gflops|looks){FIGURE}|gallery\.png|trajectories\.parquet",
    "benchmark": rf"scorecard({TABLE}|\.json)|needle|imagenet(-reconstruct)?|coco-(search|segment)",
    "elasticity": r"(single|pairs|combined|scarce|stability|density|blocks|redundancy|sharpening|overlap|share"
    rf"|patchmix)(\.csv|{TABLE}|{FIGURE})|ranks(\.csv|{FIGURE})|perturbations\.png",
    "transfer": rf"held_out{TABLE}|(model|mapper)(\.json|-[0-9a-f]+\.safetensors)",
    "bench": rf"(bench|scaling|memory){TABLE}|bench\.json",
    "embeddings": rf"results(\.csv|{TABLE})|embeddings{FIGURE}",
    "frontier": rf"frontier(\.csv|{TABLE}|{FIGURE})",
    "inspect": r"sheet\.png",
}
"""The names that each command wrote, before run.json listed them."""


def upgraded_run(record: dict[str, Any], file: Path) -> dict[str, Any]:
    """The contents of this run.json."""
    if not isinstance(record.get("files"), list):
        record = record | {"files": _files_beside(file, str(record.get("command")))}
    if not isinstance(settings := record.get("settings"), dict):
        return record
    if record["format"] < 2:
        settings = with_collage_v1_defaults(settings)
    if settings.get("model") is None and "model mapper-coco" in record.get("fingerprints", {}):
        settings = settings | {"model": "mapper-coco"}  # It was then the default of search and segmentation.
    if record.get("command") == "compare" and isinstance(settings.get("policies"), str):
        # No policy was built in under the name `agent` until runs counted their seen scenes.
        settings = _with_policies_as_meant(settings, agent_is_built_in="seen_scenes" in record)
    return record | {"settings": settings}


def _files_beside(file: Path, command: str) -> list[str]:
    written = re.compile(UNLISTED.get(command, ""))
    own = [entry for entry in file.parent.iterdir() if entry.is_file() or (entry / file.name).exists()]
    return [entry.name for entry in own if written.fullmatch(entry.name)]


def _with_policies_as_meant(settings: dict[str, Any], agent_is_built_in: bool) -> dict[str, Any]:
    """A bare word that is now both a built-in policy and a path says which it was. The rows keep their names."""
    from ave_agents.roster import RESERVED

    def as_meant(match: re.Match[str]) -> str:
        before, word = match.groups()
        if word.lower() == "agent" and not agent_is_built_in:
            return f"{before}./{word}"
        return before + BUILT_IN + word if word.lower() in RESERVED and Path(word).exists() else match[0]

    policies = re.sub(r"((?:^|,|shuffled:)\s*)([\w-]+)(?=\s*(?:,|@|$))", as_meant, settings["policies"])
    if policies == settings["policies"]:
        return settings
    return settings | {"policies": policies, "names": settings.get("names") or settings["policies"]}


def with_collage_v1_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    named = {name: settings[name] for name in ("data", "tune_on") if isinstance(settings.get(name), str)}
    return settings | {name: _spelled_out(data) for name, data in named.items()}


def _spelled_out(data: str) -> str:
    word, _, options = data.partition(":")
    if word.lower() != "collage" or Path(data).exists():
        return data
    given = {key.lower() for key in parse_settings("Collage", options)}
    if "from" in given:
        return data
    defaults = [f"{key}={value}" for key, value in COLLAGE_V1_DEFAULTS.items() if key not in given]
    return "collage:" + ",".join([*split_list(options), *defaults])


def upgraded_row(row: dict[str, str], record: dict[str, Any]) -> dict[str, str]:
    """A row of results.csv. Where it has no column for its marks, some of them are in the run's notes."""
    notes = record.get("notes", ())
    too_close = [note.partition(" sensed patches under ")[0] for note in notes if " sensed patches under " in note]
    trained = {note.partition(" was trained on these very scenes")[0] for note in notes}
    marks = {
        "privileged": row["privileged"].lower() == "true",
        "seen": not trained.isdisjoint((row["model"], row["played_with"], row["policy"])),
        row["precision"]: row["precision"] in ("int8", "bfloat16"),
        "past the zoom limit": any(row["policy"] in names.split(", ") for names in too_close),
    }
    shown = ", ".join(mark for mark, holds in marks.items() if holds)
    return {"marks": shown, "fit": record["settings"].get("fit") or ""} | row
