"""The map observer: a head on a frozen ViT that keeps a map for each class, and how one is fitted and stored."""

from elastic_model.mapping.fitting import Fitting, fit_mapper
from elastic_model.mapping.head import MapHead, MapperConfig
from elastic_model.mapping.observer import MapObserver, map_observer
from elastic_model.mapping.stored import Mapper, read_mapper, write_mapper
