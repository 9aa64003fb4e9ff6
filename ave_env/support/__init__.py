"""What any part may need, and what knows nothing of glimpses: errors, files, threads, progress, plug-ins, arrays."""

from ave_env.support.arrays import Array, copied, like, namespace, on_device, resolve_device, to_numpy, zeros
from ave_env.support.bars import progress, say
from ave_env.support.compiling import compiler
from ave_env.support.counters import first_draws, scramble
from ave_env.support.declared import names_in, values_of
from ave_env.support.errors import (
    AVEError,
    flag,
    require_between,
    require_choice,
    require_count,
    require_each,
)
from ave_env.support.files import atomic, cache_folder, check_format, digest, read_json, write_json, write_text
from ave_env.support.fonts import font_with, usual_font
from ave_env.support.key_values import parse_settings, split_list, split_settings
from ave_env.support.locks import LOCK_FILE, locked
from ave_env.support.objects import fresh_copy, weights_hash
from ave_env.support.plugins import (
    BUILT_IN,
    as_instance,
    built_in_name,
    is_reference,
    load_attribute,
    path_name,
    without_code_from,
)
from ave_env.support.processes import (
    alone,
    average_gradients,
    copy_from_first,
    gathered,
    is_first_process,
    launched_processes,
    own_device,
    process_count,
    process_rank,
    require_agreement,
    with_peers,
)
from ave_env.support.threads import in_parallel, pool, thread_count

__all__ = [
    "BUILT_IN",
    "LOCK_FILE",
    "AVEError",
    "Array",
    "alone",
    "as_instance",
    "atomic",
    "average_gradients",
    "built_in_name",
    "cache_folder",
    "check_format",
    "compiler",
    "copied",
    "copy_from_first",
    "digest",
    "first_draws",
    "flag",
    "font_with",
    "fresh_copy",
    "gathered",
    "in_parallel",
    "is_first_process",
    "is_reference",
    "launched_processes",
    "like",
    "load_attribute",
    "locked",
    "names_in",
    "namespace",
    "on_device",
    "own_device",
    "parse_settings",
    "path_name",
    "pool",
    "process_count",
    "process_rank",
    "progress",
    "read_json",
    "require_agreement",
    "require_between",
    "require_choice",
    "require_count",
    "require_each",
    "resolve_device",
    "say",
    "scramble",
    "split_list",
    "split_settings",
    "thread_count",
    "to_numpy",
    "usual_font",
    "values_of",
    "weights_hash",
    "with_peers",
    "without_code_from",
    "write_json",
    "write_text",
    "zeros",
]
