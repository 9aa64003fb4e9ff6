"""Any object detector as an observer that reads views: OWL-ViT, a Transformers model, or a plain function."""

from elastic_model.detectors.detector import Detector, Proposals
from elastic_model.detectors.loading import load_detector
