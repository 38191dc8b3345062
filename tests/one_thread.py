"""Import this before Polars. The tests' workers share the cores, and on small frames more threads only cost time.

The commands and daemons that tests start as processes keep their usual threads.
"""

import os
from unittest.mock import patch

with patch.dict(os.environ, POLARS_MAX_THREADS=os.environ.get("POLARS_MAX_THREADS", "1")):
    import polars as pl

    pl.DataFrame({"threads": [pl.thread_pool_size()]}).lazy().sum().collect(engine="streaming")
