"""Nereid as torch operators, for every call in which torch has a say."""

from nereid._errors import old_torch

try:
    from nereid._torch import calls as calls
except (AttributeError, ImportError, RuntimeError) as error:
    raise old_torch("register Nereid's operators") from error
