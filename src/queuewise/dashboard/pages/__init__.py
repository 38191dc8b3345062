"""Each module here is a page of the dashboard, and declares it as PAGE. Nothing else lists them."""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

from queuewise.dashboard.page import LivePage, Page

PAGES: dict[str, Page[Any] | LivePage[Any]] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").PAGE for module in pkgutil.iter_modules(__path__)
}
