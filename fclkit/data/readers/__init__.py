"""Users' files, as streams of rows."""
