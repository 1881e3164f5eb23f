"""A run's report: one HTML file that needs no other file and no network."""

from pipeline.app.report.data import Report
from pipeline.app.report.page import render_page, render_report

__all__ = ["Report", "render_page", "render_report"]
