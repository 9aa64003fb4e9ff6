"""The networks, and the arithmetic that they run in."""

from elastic_model.networks.backbones import Swin, T2TViT
from elastic_model.networks.config import ModelConfig
from elastic_model.networks.frozen import Context, Frozen, FrozenViT, joined
from elastic_model.networks.positions import ProjectedCornerCode
from elastic_model.networks.precision import Precision, autocast, freeze_linears, int8_available, resolve_precision
from elastic_model.networks.vit import ElasticViT, with_weights
