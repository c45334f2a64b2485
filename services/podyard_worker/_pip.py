"""A program that is pip, but refuses a dependency on a URL.

pip has no option for that. It would fetch the URL, and run the build code of what it found there.
A pip that lacks the class below fails at the import, and so installs nothing.
"""

import sys
from typing import Any

from pip._internal.cli.main import main
from pip._internal.exceptions import InstallationError
from pip._internal.req.req_install import InstallRequirement

_take = InstallRequirement.__init__


def _take_names_only(self: InstallRequirement, req: Any, *args: Any, **options: Any) -> None:
    if req and req.url:
        raise InstallationError(f"A package asks for {req.name} by a URL, and not by its name")
    _take(self, req, *args, **options)


if __name__ == "__main__":
    InstallRequirement.__init__ = _take_names_only  # type: ignore[method-assign]
    sys.exit(main())
