"""Each experiment runs something on the exchanges of a case, and stores what happened."""
