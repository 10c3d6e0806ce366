"""The benchmark behind `11_speed`. Without Jupyter: `python -m fclkit.speed`."""
