"""The terminal. Logged text is never read as markup, and its escape codes are shown, not obeyed."""
