"""What people see: the terminal, rich reprs, charts, the explorer and the report."""
