"""Chat templates: rendering them as engines do, and holding a prompt against its request."""
