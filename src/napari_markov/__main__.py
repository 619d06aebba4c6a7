import sys

from napari_markov.cli import main

sys.exit(main())
