"""What all other folders use: errors, messages, deadlines, column types, optional imports."""
