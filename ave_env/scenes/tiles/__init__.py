"""Large scenes: pyramids of tiles, the files that hold them, and the cache of those in memory."""

from ave_env.scenes.tiles.cache import ABSENT, TileCache, Tiles
from ave_env.scenes.tiles.files import open_tiled, overview, streaming_to, write_tiff
from ave_env.scenes.tiles.pyramid import GREY, TILE, DecodedPyramid, Pyramid, pyramid_within
