"""Incidents and jobs for people and programs: text, JSON and HTML.

Calling this package is ``dask_vitals.report(client)``. A function could not share its name, since importing the
package would replace it.
"""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    def __call__(self, client: Any, last: int = 10) -> Any:
        """The ``last`` jobs on a watched cluster: where their time went, and what to set.

        The result draws itself in a notebook, and prints as plain text. With an asynchronous client, await it.
        """
        from dask_vitals.display import notebook

        return notebook.ask(client, last)


sys.modules[__name__].__class__ = _Callable
