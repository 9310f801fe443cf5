"""Choosing how many images the span attack seeks, and through which layers.

A layer's load is its positions for each shared entry of a gradient row: unknowns over equations.
"""

from collections import defaultdict
from itertools import pairwise

import torch
from torch import nn

from flrsp.attacks.target import Target
from flrsp.attacks.tools.hooks import has_patches, is_pooled, patches

TUNED_SIDE = 32
"""The resolution at which the figures here were found by trial."""
ALL_UP_TO, DOMINANT = 12, 8
"""Of an update with more images than the first, only those that weigh most in it are sought."""
MAX_LOAD = 0.7
"""Above it, wrong images explain the rows nearly as well as the right ones."""
QUICK_LOAD = 0.25
"""On a large image only layers below this are used if there are any: they are far quicker."""
LAYERS_FOR_ONE, LAYERS_FOR_SEVERAL = 6, 4
PER_STAGE = 4
"""Of layers with equally many positions. Coarser stages pull a start out of local minima."""
DEEPEST = 12
"""Layers after so many informative ones cost more than they tell."""
FEWEST_MERGES = 2
"""A plain ViT has none, and its position embedding places the tiles."""


def is_large(target: Target) -> bool:
    return target.shape[-1] > TUNED_SIDE


def _loads_and_positions(target: Target) -> tuple[dict[str, float], dict[str, int]]:
    loads, positions = {}, {}
    for name, (layer, shape) in target.layers.items():
        if has_patches(layer) and not is_pooled(layer, shape) and target.shares(f"{name}.weight"):
            reached = patches(layer, torch.ones(shape))  # some taps only ever see padding
            shared = target.gradient(f"{name}.weight").mask.mean().item()
            positions[name] = len(reached)
            loads[name] = len(reached) / (shared * reached.any(0).sum().item())
    return loads, positions


def choose_layers(target: Target) -> tuple[int, list[str]]:
    """How many images to seek, and the earliest layers that inform about so many."""
    loads, positions = _loads_and_positions(target)
    if not loads:
        return 0, []
    count = _images_to_seek(target.images, min(loads.values()))
    informative = [name for name in loads if count * loads[name] <= MAX_LOAD]
    if count == 1 and is_large(target):
        informative = [name for name in informative if loads[name] <= QUICK_LOAD] or informative
    stages = defaultdict(list)
    for name in informative[:DEEPEST]:
        stages[positions[name]].append(name)
    chosen = {name for stage in stages.values() for name in stage[:PER_STAGE]}
    most = LAYERS_FOR_ONE if count == 1 else LAYERS_FOR_SEVERAL
    return count, [name for name in loads if name in chosen][:most]


def placing_layers(target: Target) -> list[str]:
    """Those that merge tiles, if no convolution ties a tile to its neighbours, as in Swin.

    The earlier layers then say which tiles occur, but hardly where, and give a jumbled picture.
    """
    convolutions = [layer for layer, _ in target.layers.values() if isinstance(layer, nn.Conv2d)]
    if not convolutions or any(layer.stride != layer.kernel_size for layer in convolutions):
        return []
    loads, positions = _loads_and_positions(target)
    in_backbone = list(loads)[:-1]
    merges = [
        name
        for before, name in pairwise(in_backbone)
        if positions[name] < positions[before] and loads[name] <= MAX_LOAD
    ]
    return merges if len(merges) >= FEWEST_MERGES else []


def _images_to_seek(images: int, lightest_load: float) -> int:
    if images == 1:
        return 1
    wanted = images if images <= ALL_UP_TO else DOMINANT
    affordable = int(MAX_LOAD / lightest_load)
    return max(2, min(wanted, affordable))  # one image has no batch statistics to match
