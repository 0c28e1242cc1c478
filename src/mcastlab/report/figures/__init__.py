"""The report's charts: what each shows, and how it is drawn."""
