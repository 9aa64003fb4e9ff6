"""Settings: the fields of a dataclass that declares them, and the text after a name, as in `greedy:power=1`."""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from ave_env.support.errors import AVEError, require_choice

KEY = re.compile(r"\s*\w+\s*=")
NAME_WITH_SETTINGS = re.compile(rf"(.+?):({KEY.pattern}.*)", re.DOTALL)


def names_in(*kinds: Any) -> list[str]:
    return [field.name for kind in kinds for field in fields(kind)]


def values_of(settings: object, *kinds: Any) -> dict[str, Any]:
    """Those of the settings that these dataclasses declare, as keywords."""
    return {name: getattr(settings, name) for name in names_in(*kinds)}


def parse_settings(
    owner: str, text: str, kinds: Mapping[str, Callable[[str], Any]] | None = None, example: str = "name=value"
) -> dict[str, Any]:
    """`kinds` reads each setting's value, and only a `str` may hold commas. Without it, any key takes a literal."""
    written: dict[str, str] = {}
    key = ""
    for part in text.split(","):
        if kinds and kinds.get(key) is str and not KEY.match(part):
            written[key] += f",{part}"
        elif part.strip():
            key, _, value = (each.strip() for each in part.partition("="))
            if kinds:
                key = key.lower()
                require_choice(f"{owner} setting", key, kinds)
            if written.setdefault(key, value) != value:
                raise AVEError(f"{owner}'s {key} is given twice, as {written[key]!r} and {value!r}. Keep one.")
    settings = {}
    for key, value in written.items():
        try:
            settings[key] = kinds[key](value) if kinds else _literal(value)
        except ValueError:
            raise AVEError(f"{owner}'s {key} can't be {value!r}. Write, say, {example}.") from None
    return settings


def split_settings(text: str) -> tuple[str, str]:
    """The name and the settings of `greedy:power=1`. Those of `module:attribute` are empty."""
    found = NAME_WITH_SETTINGS.fullmatch(text)
    return (found[1], found[2]) if found else (text, "")


def split_list(text: str) -> list[str]:
    """The items between commas, each with all its settings: `grid,greedy:power=1,zoom=2` has two."""
    items: list[str] = []
    for part in text.split(","):
        if items and split_settings(items[-1])[1] and KEY.match(part):
            items[-1] += f",{part}"
        else:
            items.append(part)
    return [item.strip() for item in items if item.strip()]


def _literal(text: str) -> Any:
    """A number, True, False or None as Python spells it, and anything else as text."""
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text
