"""What every reader shares: listing files, reporting what was read, and sources made of image files."""

from ave_env.scenes.files.annotated import AnnotatedFiles, stated_size, upright_box
from ave_env.scenes.files.image_files import BYTES_READ, EncodedScenes, ImageFiles, content_hashes, remembered, stamp
from ave_env.scenes.files.listing import Listing, ReadSummary, list_images, may_be_labels, subfolders, summary, visible
from ave_env.scenes.files.masks import (
    COLOUR,
    Outlined,
    Survey,
    colour_value,
    merged,
    painted,
    read_values,
    relabelled,
    require_same_size,
    surveys_of,
)
