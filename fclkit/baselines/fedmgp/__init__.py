"""FedMGP (arXiv 2407.00113): global and local prompts on a frozen ViT."""
