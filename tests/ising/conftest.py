import pytest

from napari_markov.grid import tiles


@pytest.fixture
def small_tiles(monkeypatch):
    """Tiles of about 24 x 24 and 12 x 12 x 12, so that small images have many."""
    monkeypatch.setattr(tiles, "TILE_SIZE", {2: 24**2, 3: 12**3})
