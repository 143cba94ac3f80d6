"""`replace` for both kinds of frozen value.

Values that are made for every exchange are msgspec's `Struct`s, which are many times quicker to make.
The others, and all that users see, are dataclasses.
"""

import dataclasses
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs

__all__ = ["replace"]

if TYPE_CHECKING:  # so that the names and types of the changes are checked
    from dataclasses import replace
else:

    def replace(value: Any, /, **changes: Any) -> Any:
        change = structs.replace if isinstance(value, Struct) else dataclasses.replace
        return change(value, **changes)
