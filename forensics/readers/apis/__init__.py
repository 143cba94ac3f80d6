"""The chat APIs: each turned into chat-completions requests and responses."""
