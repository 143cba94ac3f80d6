"""What needs Jupyter: the widgets, starting JupyterLab, and exporting a notebook."""
