"""OWL-ViT's network, and a map observer made from it: its goal is any words, and it needs no fitting."""

from elastic_model.words.network import REPOSITORY as OWL_REPOSITORY
from elastic_model.words.network import OwlViT, load_pretrained, steady
from elastic_model.words.observer import NAME as OWL_VIT
from elastic_model.words.observer import OwlObserver
