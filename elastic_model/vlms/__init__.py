"""Vision-language models as observers: Transformers' own, and any behind an OpenAI-compatible server."""

from elastic_model.vlms.loading import load_vlm
from elastic_model.vlms.local import LocalVLM
from elastic_model.vlms.served import SERVED, ServedVLM
