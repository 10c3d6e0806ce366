"""The gradient baselines on images: only what `fclkit.baselines` cannot do on frozen features."""
