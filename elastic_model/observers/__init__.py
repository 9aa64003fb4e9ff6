"""Frozen networks as observers."""

from elastic_model.observers.loading import load_baseline, load_observer, make_observer
from elastic_model.observers.vit_observers import ViTObserver, quartered
