"""From a picture of any size to the net's input. OpenCV does it, as on the board."""

from dataclasses import dataclass

import numpy as np

from tidl_sim.fixed import Array

# A random crop's share of each side: enough to keep the subject in view.
_RANDOM_CROP_SIDES = (0.7, 1.0)


@dataclass(frozen=True)
class Geometry:
    """Keep the centre `fraction`, resize, then crop the centre. Sizes are (height, width)."""

    resize: tuple[int, int] | None = None
    keep_aspect: bool = False
    fraction: float = 1.0
    # A default must not enlarge and crop a picture that is already the net's size.
    spares_exact_size: bool = False

    def apply(self, image: Array, size: tuple[int, int]) -> Array:
        import cv2

        if self.spares_exact_size and image.shape[:2] == size:
            return image
        image = _centre(image, [max(int(side * self.fraction), 1) for side in image.shape[:2]])
        height, width = self.resize or size
        if self.keep_aspect:
            # Crop the far ends first, so that a sliver of a picture cannot become a huge one.
            image = _centre(
                image, [min(side, 8 * min(image.shape[:2])) for side in image.shape[:2]]
            )
            factor = max(height / image.shape[0], width / image.shape[1])
            height, width = (round(side * factor) for side in image.shape[:2])
        return _centre(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA), list(size))

    def describe(self, size: tuple[int, int]) -> str:
        height, width = self.resize or size
        steps = [f"keep the centre {self.fraction:.1%}"] if self.fraction < 1 else []
        if self.keep_aspect:
            steps.append(f"resize, keeping its shape, until it just covers {width}x{height}")
        else:
            steps.append(f"resize to {width}x{height}")
        if self.keep_aspect or (height, width) != size:
            steps.append(f"crop the centre {size[1]}x{size[0]}")
        return ", ".join(steps)


def _centre(image: Array, size: list[int]) -> Array:
    top, left = (whole // 2 - part // 2 for whole, part in zip(image.shape, size, strict=False))
    return image[top : top + size[0], left : left + size[1]]


def random_crop(image: Array, random: np.random.Generator) -> Array:
    share = random.uniform(*_RANDOM_CROP_SIDES)
    height, width = (max(int(side * share), 1) for side in image.shape[:2])
    top, left = (
        random.integers(whole - part + 1)
        for whole, part in zip(image.shape, (height, width), strict=False)
    )
    return image[top : top + height, left : left + width]
