"""What the methods of a case return, besides DataFrames. Each has a rich repr."""
