"""Named datasets and users' files, frozen backbones, and the feature cache."""
