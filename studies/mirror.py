"""The `augment` function of fashion_mnist.toml."""

import numpy as np


def mirror(batch: dict[str, np.ndarray], seed: int) -> dict[str, np.ndarray]:
    """Flip about half of the images from left to right."""
    images = batch["image"]
    is_flipped = np.random.default_rng(seed).random((len(images), 1, 1)) < 0.5
    return batch | {"image": np.where(is_flipped, images[:, :, ::-1], images)}
