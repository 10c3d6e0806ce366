"""The one loop that runs any method on any scenario, its evaluation and its record."""
