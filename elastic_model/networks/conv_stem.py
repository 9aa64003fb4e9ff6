"""A small convolutional network in place of a ViT's linear patch embedding. From few images, it learns far sooner."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor, nn


class Layer(NamedTuple):
    inputs: int
    outputs: int
    kernel: int
    stride: int


def _layers(channels: Sequence[int]) -> Iterator[Layer]:
    """As in a ResNet, a layer that changes the number of channels halves the resolution."""
    yield Layer(3, channels[0], kernel=4, stride=2)
    for inputs, outputs in pairwise(channels):
        yield Layer(inputs, outputs, kernel=3, stride=1 if inputs == outputs else 2)


class ConvStem(nn.Module):
    """Reads each patch alone, and keeps each feature's maximum, so an object may lie anywhere in the patch."""

    def __init__(self, patch_size: int, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.patch_size = patch_size
        self.layers = nn.Sequential()
        for layer in _layers(channels):
            convolution = nn.Conv2d(*layer, padding=1, bias=False)
            self.layers.extend([convolution, nn.BatchNorm2d(layer.outputs), nn.ReLU(inplace=True)])
        self.project = nn.Linear(channels[-1], width)

    def forward(self, patches: Tensor) -> Tensor:
        """From normalised patches (N, P·P·3) to tokens (N, D)."""
        # The channels stay last in memory, which is quicker on a CPU.
        images = patches.unflatten(1, (self.patch_size, self.patch_size, 3)).permute(0, 3, 1, 2)
        return self.project(self.layers(images).amax((2, 3)))


def stem_products(patch_size: int, channels: Sequence[int], width: int) -> int:
    """The multiplications for one patch."""
    side = patch_size
    products = channels[-1] * width
    for layer in _layers(channels):
        side = (side + 2 - layer.kernel) // layer.stride + 1
        products += side**2 * layer.inputs * layer.outputs * layer.kernel**2
    return products
