"""When the jobs in a queue will start and end. Only `learning` and `trial` may import Numba or LightGBM."""
