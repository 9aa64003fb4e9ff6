"""The one writer of tables, figures and run records."""
