"""Writes docs/api.md from the public names' signatures and docstrings: .venv/bin/python scripts/api_reference.py"""

import ast
import importlib
import inspect
import re
import textwrap
from pathlib import Path

MODULES = ("ave_env", "ave_env.wrappers", "elastic_model", "ave_agents", "ave_agents.trl", "ave_scenarios")
PAGE = Path(__file__).parent.parent / "docs/api.md"
INTERNAL = {"bound", "resampled", "embed_tokens", "finish_block"}


def _signature(function, name):
    """As the source spells it, without `self` or the annotations of the arguments."""
    arguments = function.args
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments.args = [argument for argument in arguments.args if argument.arg not in ("self", "cls")]
    return f"{name}({ast.unparse(arguments)})"


def _one_line(text):
    return " ".join((text or "").split()).replace("|", "\\|")


def _default(thing, node):
    """Its value, where that is plain enough to read."""
    value = getattr(thing, "_field_defaults", vars(thing)).get(node.target.id, ...)
    return f" = {value!r}" if value is None or isinstance(value, str | int | float) or type(value) is tuple else ""


def _members(thing, definition):
    """The code and the description of each public field, property and method."""
    for node, following in zip(definition.body, [*definition.body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_") and node.name not in INTERNAL:
            is_property = any("property" in ast.unparse(decorator) for decorator in node.decorator_list)
            yield node.name if is_property else _signature(node, node.name), ast.get_docstring(node)
        elif isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            described = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            yield f"{node.target.id}{_default(thing, node)}", following.value.value if described else None


def _entry(thing, name):
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(thing))).body
    description = ast.get_docstring(definition)
    assert description, f"{name} is public, and has no docstring."
    if isinstance(definition, ast.FunctionDef):
        return f"### `{_signature(definition, name)}`\n\n{description}\n"
    makers = [node for node in definition.body if getattr(node, "name", "") == "__init__" and name != "Results"]
    entry = f"### `{_signature(makers[0], name) if makers else name}`\n\n{description}\n"
    rows = []
    for code, text in _members(thing, definition):
        member = re.match(r"\w+", code)[0]
        is_inherited = any(hasattr(base, member) for base in thing.__mro__[1:])
        assert text or is_inherited, f"{name}.{member} is public, and has no description."
        if text:
            rows.append(f"| `{_one_line(code)}` | {_one_line(text)} |\n")
    return entry + ("\n| Member | Meaning |\n| --- | --- |\n" + "".join(rows) if rows else "")


def reference():
    parts = ["# API reference\n\nEvery public name. `scripts/api_reference.py` writes this page from the docstrings.\n"]
    for name in MODULES:
        module = importlib.import_module(name)
        parts += [f"## `{name}`\n", *(_entry(getattr(module, each), each) for each in module.__all__)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
