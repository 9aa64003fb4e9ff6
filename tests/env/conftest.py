import pytest

from blobs import Blobs, ColourMapper
from helpers import IDS_OF_PATCHES


@pytest.fixture(params=IDS_OF_PATCHES)
def any_env(request, folders, yolo, observer, multi_observer):
    """An id, and small keywords for it. A later version differs only in its observer and its opening."""
    keywords = {
        "AVE/Photos-v0": {"model": observer},
        "AVE/ImageNet-v0": {"model": observer, "data": folders},
        "AVE/COCO-v0": {"model": multi_observer, "data": yolo},
        "AVE/Needle-v0": {},
        "AVE/Search-v0": {"model": ColourMapper(), "data": Blobs()},
        "AVE/Segment-v0": {"model": ColourMapper(), "data": Blobs()},
        "AVE/Reconstruct-v0": {"data": folders},
    }
    return request.param, keywords[request.param] | {"budget": 12, "canvas_size": 48}
