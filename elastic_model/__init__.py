"""ElasticViT, the observers made from it, and their training."""

from elastic_model.config import ModelConfig
from elastic_model.loading import load_model, load_observer, make_observer, save_model
from elastic_model.pretrained import from_timm
from elastic_model.vit import ElasticViT

__all__ = ["ElasticViT", "ModelConfig", "from_timm", "load_model", "load_observer", "make_observer", "save_model"]
