"""Scene sources, the readers that find them on disk, and the cache that decodes them ahead."""

from ave_env.scenes.classes import display_name, imagenet_classes, lemmas
from ave_env.scenes.crop import Crop
from ave_env.scenes.derived import USUAL_CROPS, Derived, Joined, RandomCrops, Subset, Unlabelled, hold_out, sample
from ave_env.scenes.files import ReadSummary, content_hashes, summary
from ave_env.scenes.former import former_fingerprints
from ave_env.scenes.generators import PHOTOGRAPHS, Collage, Needle, Samples
from ave_env.scenes.images import is_image, shapes
from ave_env.scenes.loaded import (
    DEFAULT_BYTES,
    LargeScene,
    Scene,
    SceneBatch,
    SceneCache,
    load_scene,
    reduced,
    uses_pyramids,
)
from ave_env.scenes.opening import open_scenes
from ave_env.scenes.packs import pack
from ave_env.scenes.seen import Seen
from ave_env.scenes.source import (
    BACKGROUND,
    IGNORED,
    MAX_SIDE,
    BrokenSceneError,
    Label,
    Question,
    SceneSource,
    TiledImage,
)
from ave_env.scenes.tiles import ABSENT, TILE, TileCache
