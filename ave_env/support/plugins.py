"""Users' own objects: telling their names from built-in ones and from paths, and loading, copying and hashing them."""

import copy
import hashlib
import importlib
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

from array_api_compat import is_torch_array

from ave_env.support.arrays import to_numpy
from ave_env.support.errors import AVEError, flag

BUILT_IN = "builtin:"
"""A name after this is never taken for a path. Code puts it before a default, and before a name from a record."""
REFERENCE = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")
Kind = TypeVar("Kind")
_FROM_FILES: ContextVar[tuple[tuple[object, str, object], ...]] = ContextVar("from_files", default=())
"""The file, the name and the value of each setting in force that a file gave."""
Thing = TypeVar("Thing")


def is_reference(name: object) -> bool:
    return isinstance(name, str) and REFERENCE.fullmatch(name) is not None and not name.startswith(BUILT_IN)


def built_in_name(what: str, name: object, names: Collection[str]) -> str | None:
    """`name` without any `builtin:`, if it stands for one of these names, in any case and with any settings after it.

    A name that is also a path is refused. `./NAME` and a `Path` always mean the path, and `builtin:NAME` never does.
    """
    if not isinstance(name, str) or is_reference(name):
        return None
    bare = name.removeprefix(BUILT_IN)
    word = bare.partition(":")[0]
    if word not in names and word.lower() not in names:
        return None
    if bare == name and os.path.exists(name):  # noqa: PTH110, as Path.exists raises on a long name
        raise AVEError(
            f"{name} is both a built-in {what} and a path in this folder. "
            f"Write ./{name} for the path, or {BUILT_IN}{name} for the built-in one."
        )
    return bare


def path_name(path: str | os.PathLike[str]) -> str:
    """A path as text that can't be taken for a built-in name: `ppo` becomes `./ppo`."""
    text = os.fspath(path)
    return f"./{text}" if text == Path(text).name and not text.startswith(("~", ".")) else text


@contextmanager
def without_code_from(file: object, settings: Mapping[str, object]) -> Iterator[None]:
    """Within this block, import nothing that is named in these settings, which were read from `file`.

    The check is where the import is, so it holds behind any prefix and in any setting.
    """
    token = _FROM_FILES.set((*_FROM_FILES.get(), *((file, *setting) for setting in settings.items())))
    try:
        yield
    finally:
        _FROM_FILES.reset(token)


def refuse_if_from_a_file(reference: str, what: str) -> None:
    for file, name, value in _FROM_FILES.get():
        if reference in str(value):
            raise AVEError(f"{file} names {what}. If you trust it, add {flag(name)} {value}")


def load_attribute(reference: str) -> Any:
    """Import what `module:attribute` names. As with `python -m`, the working folder is searched too."""
    refuse_if_from_a_file(reference, f"the code {reference}, which a file may not run")
    module_name, attribute = reference.split(":")
    module_name = module_name.removesuffix(".py")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise AVEError(f"Can't load {reference}: {error}. Run from its folder, or set PYTHONPATH.") from None
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise AVEError(f"Can't load {reference}: {module.__file__} defines no {attribute}.") from None


def as_instance(found: Any, kind: type[Kind], name: str) -> Kind:
    """`found` if it is of this kind, or else what it makes when called with no arguments."""
    if callable(found) and not isinstance(found, kind):
        try:
            found = found()
        except TypeError as error:
            raise AVEError(f"Can't make {name} without arguments: {error}") from None
    if not isinstance(found, kind):
        package = kind.__module__.partition(".")[0]
        raise AVEError(f"{name} is not a {kind.__name__.lower()}. Subclass {package}.{kind.__name__}.")
    return found


def fresh_copy(thing: Thing, observers: Iterable[Any] = ()) -> Thing:
    """A deep copy, which shares only these observers, their weights, and whatever can't be copied, such as a lock."""
    memo: dict[int, Any] = {}
    for observer in observers:
        weights = observer.parameters() if hasattr(observer, "named_parameters") else ()
        memo |= {id(part): part for part in (observer, *weights) if part is not thing}
    return _copied(thing, memo)


def _copied(thing: Any, memo: dict[int, Any]) -> Any:
    attempt = dict(memo)  # A failure leaves half-made copies in it.
    try:
        whole = copy.deepcopy(thing, attempt)
    except Exception:
        return _copied_in_parts(thing, memo)
    memo |= attempt
    return whole


def _copied_in_parts(thing: Any, memo: dict[int, Any]) -> Any:
    if type(thing) in (list, tuple):
        return type(thing)(_copied(item, memo) for item in thing)
    try:
        clone = memo[id(thing)] = copy.copy(thing)
    except Exception:
        return thing
    parts = clone if isinstance(clone, dict) else getattr(clone, "__dict__", {})
    parts.update({name: _copied(part, memo) for name, part in parts.items()})
    return clone


def weights_hash(thing: object) -> str | None:
    """Of a torch module's `state_dict`. It is None for anything that has no weights."""
    state = thing.state_dict() if hasattr(thing, "state_dict") else {}
    tensors = {name: value for name, value in state.items() if is_torch_array(value)}
    running = hashlib.sha256()
    for name, tensor in tensors.items():
        running.update(f"{name} {tuple(tensor.shape)} {tensor.dtype}".encode())
        running.update(to_numpy(tensor.dequantize() if tensor.is_quantized else tensor.to_dense()).tobytes())
    return running.hexdigest()[:16] if tensors else None
