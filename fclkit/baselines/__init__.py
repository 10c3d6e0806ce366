"""The gradient baselines, over one shared trainer."""
