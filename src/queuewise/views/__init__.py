"""Result tables, as people and programs read them. Users' text stays text in every one."""

import lazy_loader

# __init__.pyi lists what the commands use. Each loads on first use, so that --help imports neither Rich nor Polars.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
