"""Data sets decoded once into a memory-mapped store."""

from ave_env.scenes.packs.reading import RECORD, PackedScenes
from ave_env.scenes.packs.writing import pack
