"""The release number, which every stored verdict records."""

__version__ = "0.1.0"
