"""Weights at rest: our stored forms, other people's, and the names that find them."""

from elastic_model.storage.bundle import load_bundle, read_record, record_path, save_bundle
from elastic_model.storage.hub import (
    DINOV2_SMALL,
    HUB,
    REVISIONS,
    from_hub,
    hub_file,
    pretrained_folder,
    repository_and_revision,
    stored_folder,
)
from elastic_model.storage.names import (
    COMPOSED,
    SHIPPED,
    WEIGHTS,
    built_in_model,
    find_mapper,
    is_timm,
    load_backbone,
    load_model,
    load_vit,
    own_model,
    save_model,
    timm_model,
)
from elastic_model.storage.pretrained import NotPlainError, default_classes, from_timm
from elastic_model.storage.saving import NamedModel, same_base, stored_config, weights_fingerprint, write_model
