"""The records that every other layer passes around: typed, frozen, and free of I/O."""
