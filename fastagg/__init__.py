"""Learning from aggregate labels: make bags, release one label a bag, fit, predict single rows."""

import sys

__version__ = "0.2.0"


def __getattr__(name: str) -> object:
    """The public names are in __init__.pyi. That is read, and each is imported, at first use."""
    from importlib import resources

    import lazy_loader

    with resources.as_file(resources.files(__name__) / "__init__.pyi") as stub:  # Also from a zip.
        attached = lazy_loader.attach_stub(__name__, str(stub))
    globals().update(zip(["__getattr__", "__dir__", "__all__"], attached, strict=True))
    return getattr(sys.modules[__name__], name)


def __dir__() -> object:
    return __getattr__("__all__")
