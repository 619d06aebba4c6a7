from .grid.memory import TooLargeError as TooLargeError
from .grid.progress import Cancelled as Cancelled
from .grid.progress import Monitor as Monitor
from .grid.progress import Progress as Progress
from .grid.threads import use_threads as use_threads
