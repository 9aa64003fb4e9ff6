"""What any part may need, and what knows nothing of glimpses: errors, files, threads, progress, plug-ins, arrays."""

from ave_env.support.arrays import Array, copied, like, namespace, on_device, resolve_device, to_numpy, zeros
from ave_env.support.bars import progress, say
from ave_env.support.counters import first_draws, scramble
from ave_env.support.errors import (
    AVEError,
    flag,
    require_between,
    require_choice,
    require_count,
    require_each,
)
from ave_env.support.files import (
    LOCK_FILE,
    CachedResult,
    atomic,
    cache_folder,
    check_format,
    digest,
    locked,
    read_json,
    write_json,
    write_text,
)
from ave_env.support.fonts import font_with, usual_font
from ave_env.support.plugins import (
    BUILT_IN,
    as_instance,
    built_in_name,
    fresh_copy,
    is_reference,
    load_attribute,
    path_name,
    refuse_if_from_a_file,
    weights_hash,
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
from ave_env.support.settings import names_in, parse_settings, split_list, split_settings, values_of
from ave_env.support.threads import compiler, in_parallel, named_lock, pool, thread_count
