"""Random views of a picture. `tidl_runtime.pictures` fits one to an input."""

import numpy as np

from tidl_sim.fixed import Array

# A random crop's share of each side: enough to keep the subject in view.
_RANDOM_CROP_SIDES = (0.7, 1.0)


def random_crop(image: Array, random: np.random.Generator) -> Array:
    share = random.uniform(*_RANDOM_CROP_SIDES)
    height, width = (max(int(side * share), 1) for side in image.shape[:2])
    top, left = (
        random.integers(whole - part + 1)
        for whole, part in zip(image.shape, (height, width), strict=False)
    )
    return image[top : top + height, left : left + width]
