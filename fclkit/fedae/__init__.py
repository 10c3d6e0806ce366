"""FedAE: one variational autoencoder per class."""
