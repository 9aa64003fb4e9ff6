"""Scenes in memory: fitting an image to the unit square, and the cache that the sensor reads."""

from ave_env.scenes.loaded.cache import DEFAULT_BYTES, SceneBatch, SceneCache
from ave_env.scenes.loaded.scene import WHOLE, LargeScene, Scene, load_scene, reduced, uses_pyramids
