"""Restore and segment 2D and 3D images, with no GPU, no trained model and no tuning."""

import lazy_loader

# The public names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
