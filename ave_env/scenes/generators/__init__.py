"""Scenes that are drawn on demand."""

from ave_env.scenes.generators.cluttered_mnist import ClutteredMNIST, parse_cluttered_mnist
from ave_env.scenes.generators.collage import Collage
from ave_env.scenes.generators.collage_of import parse_collage
from ave_env.scenes.generators.needle import Needle
from ave_env.scenes.generators.samples import PHOTOGRAPHS, Samples
