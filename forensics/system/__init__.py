"""Small tools for the operating system that several layers share."""
