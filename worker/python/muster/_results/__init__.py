"""Results, their tables, and the forms that a metric may be given in."""
