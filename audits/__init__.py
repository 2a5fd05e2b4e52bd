"""The independent auditor. It rechecks archives in integers and rationals, without the prover's code.

`audit` and `basin` are the entry points. The names of __init__.pyi are imported on first use, so that
`--help` is instant.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
