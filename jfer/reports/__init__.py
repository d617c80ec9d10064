"""Panels, figures, tables and pages."""
