"""Figures of plain arrays. Importing any module here loads matplotlib, so the results do that only when asked."""
