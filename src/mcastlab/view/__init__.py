"""The live view: a page that shows a running lab."""
