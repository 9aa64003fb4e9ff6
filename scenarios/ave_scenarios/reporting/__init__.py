"""The one writer of tables, figures and run records."""

from ave_scenarios.reporting.card import write_card
from ave_scenarios.reporting.pictures import (
    ANSWER,
    MOST_BOLD,
    SIZE,
    key,
    outline,
    point_out,
    scene_pixels,
    seen,
    show,
    trace,
)
from ave_scenarios.reporting.plots import (
    COLUMN_INCHES,
    MARKERS,
    PUBLISHED,
    Curve,
    add_legend,
    colour,
    cost_figure,
    draw_curves,
    for_print,
    new_figure,
    shortened,
    styled,
)
from ave_scenarios.reporting.record import (
    check_repeat,
    code_fingerprint,
    read_run,
    recorded_settings,
    run_record,
)
from ave_scenarios.reporting.report import Report
from ave_scenarios.reporting.tables import (
    Bold,
    Row,
    Table,
    as_latex,
    as_markdown,
    as_text,
    cost_in_words,
    latex_text,
    marked,
    printable,
    shareable,
    short_names,
    with_interval,
    without_folders,
)
from ave_scenarios.reporting.upgrading import upgraded_row, with_collage_v1_defaults
