"""Notebooks to reports: papermill runs, sweeps, HTML, and the index."""
