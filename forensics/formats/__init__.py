"""Raw text in, attempted calls and located defects out.

These readers say what the model *wrote*. They are strict about each format, tolerant enough to
point at a defect, and never repair in silence. They imitate no engine.
"""
