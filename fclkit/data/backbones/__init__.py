"""Frozen networks, from images to features."""
