"""The ``napari-markov`` command: files in, files out, with no Qt."""

from napari_markov.cli.arguments import main

__all__ = ["main"]
