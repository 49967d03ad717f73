"""Import the libraries that only an extra installs."""

from importlib import import_module
from typing import Any

from knownby.errors import BadInput


def import_extra(module_name: str, extra: str, feature: str) -> Any:
    """Return the module that `feature` needs, or raise `BadInput` naming its `extra`."""
    try:
        return import_module(module_name)
    except ImportError:
        raise BadInput(
            f"{feature} needs the package {module_name}, which is not installed.",
            f'Install the extra {extra}: pip install ".[{extra}]" in knownby\'s directory.',
        ) from None
