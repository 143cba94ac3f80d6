"""Files in, native records out. One module for each kind of log."""
