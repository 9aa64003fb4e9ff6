"""From a model's reply to its answer, and from that to a score."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from rapidfuzz.distance import Levenshtein

THRESHOLD = 0.5
"""ANLS gives nothing to an answer that is this far from the truth, as it is then another answer and no misreading."""
ASIDES = re.compile(r"<(think|tool_call)>.*?(?:</\1>|\Z)", re.DOTALL)
TAGGED = re.compile(r"<answer>(.*?)(?:</answer>|\Z)", re.DOTALL)
LETTERS = (
    re.compile(r"\A\W*([A-Za-z])\W*\Z"),
    re.compile(r"(?i:answer(?:\s+is)?(?:\s+option)?)[\s:*(\[{]+([A-Z])(?![\w'’]|(?<=[AI]) +[a-z])"),
    re.compile(r"\A\W*([A-Z])[.):\n](?!\s*(?:or|and)\b)"),
    re.compile(r"(?:\(|\\boxed\{|[Oo]ption )([A-Z])\b(?! \w+\))"),
)
"""The ways that an option is named, the surest first. The "A" of "A red car" is none of them."""


def final_answer(reply: str) -> str:
    """What is in the last <answer> tag, or else all but the thoughts and tool calls, less a closing full stop."""
    said = ASIDES.sub("", reply.rpartition("</think>")[2])
    return (TAGGED.findall(said) or [said])[-1].strip().removesuffix(".").strip()


def _folded(text: str) -> str:
    """The truth loses a closing full stop too, or "Acme Ltd." could never be matched."""
    return " ".join(text.lower().split()).removesuffix(".")


def exact_match(answer: str, truths: Sequence[str]) -> bool:
    """Letter case and runs of spaces don't count."""
    return _folded(answer) in map(_folded, truths)


def anls(answer: str, truths: Sequence[str]) -> float:
    """The normalised Levenshtein similarity to the nearest truth, as Biten et al. (2019) define it."""
    distance = min(Levenshtein.normalized_distance(_folded(answer), _folded(truth)) for truth in truths)
    return 1 - distance if distance < THRESHOLD else 0.0


def chosen_option(answer: str, options: Sequence[str]) -> str | None:
    """The one option that an answer names, by its letter or its text. None if it names none, or several."""
    by_letter = dict(zip(ascii_uppercase, options, strict=False))
    if answer not in by_letter and (same := [option for option in options if exact_match(answer, [option])]):
        return same[0]
    for pattern in LETTERS:
        if len(letters := {letter.upper() for letter in pattern.findall(answer)} & by_letter.keys()) == 1:
            return by_letter[letters.pop()]
    quoted = [option for option in options if re.search(rf"(?<!\w){re.escape(_folded(option))}(?!\w)", _folded(answer))]
    # "dark red" also holds the option "red".
    longest = max(quoted, key=len, default=None)
    return longest if longest and all(_folded(option) in _folded(longest) for option in quoted) else None
