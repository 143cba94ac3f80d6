"""The caller's fault: in the request, its tools, its history or its system prompt."""
