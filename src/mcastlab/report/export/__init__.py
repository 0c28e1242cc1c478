"""Files for other programs: CSV and JUnit."""
