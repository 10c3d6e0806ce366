"""What our notebooks would rather not show: options, tables and the layout of figures."""
