"""Proves shapes from source, without running it: an abstract interpreter over `ast`."""

from shapegrad.checker.project import Project
from shapegrad.checker.report import CODES, Diagnostic, LineShape, Location, Note, Report
from shapegrad.checker.sources import search_path

__all__ = ["CODES", "Diagnostic", "LineShape", "Location", "Note", "Project", "Report", "search_path"]
