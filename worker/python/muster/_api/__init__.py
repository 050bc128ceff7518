"""The calls that a rank makes: `open`, and those of the Dataset that it returns."""
