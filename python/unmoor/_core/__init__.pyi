import numpy as np
from numpy.typing import NDArray

from . import averaging as averaging
from . import files as files
from . import pickling as pickling
from . import upgrade as upgrade

__version__: str

def crc32c(data: NDArray[np.uint8], before: int = 0) -> int: ...
