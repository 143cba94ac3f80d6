"""The outside world: servers, real parsers and grammars. Nothing here knows of the store."""
