"""Users' own objects, named as `module:attribute`."""

import importlib
import re
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from ave_env.errors import AVEError

REFERENCE = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")
OWN_PREFIXES = ("canvas", "stitched", "nearest", "needle")


def is_reference(name: object) -> bool:
    return isinstance(name, str) and REFERENCE.fullmatch(name) is not None


def names_code(value: object) -> bool:
    """Whether a setting would import a module. One read from a file must never be allowed to."""
    parts = (part.strip() for part in re.split("[,@]", value)) if isinstance(value, str) else ()
    bare = (re.sub("^(shuffled:)+", "", part, flags=re.IGNORECASE) for part in parts)
    return any(is_reference(part) and part.partition(":")[0] not in OWN_PREFIXES for part in bare)


def load_attribute(reference: str) -> Any:
    """Import what `module:attribute` names. As with `python -m`, the working folder is searched too."""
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
