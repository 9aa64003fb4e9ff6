"""Training: adapting a pretrained ViT, the regime of Beyond Grids, and linear heads."""

from elastic_model.training.adaptation import AdaptSettings, adapt
from elastic_model.training.augment import random_crop
from elastic_model.training.batches import Batches
from elastic_model.training.head import fit_head
from elastic_model.training.recipe import PRESETS, Architecture, Recipe, classes_of
from elastic_model.training.train import NetworkObserver, fit, train_model
