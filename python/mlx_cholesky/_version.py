# The one place for the version: the build reads it from here.
__version__ = "0.4.0.dev0"
