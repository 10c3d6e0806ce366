"""A real federation on files: uploads, the model file, and predictions."""
