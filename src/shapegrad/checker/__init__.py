"""Checks shapes from source, without running it: an abstract interpreter over `ast`."""

from shapegrad.checker.frontend.sources import search_path
from shapegrad.checker.project import Project
from shapegrad.checker.report import CODES, Diagnostic, LineShape, Location, Note, Report, Verdict
from shapegrad.checker.settings import Settings, SettingsError, find_settings

__all__ = [
    "CODES",
    "Diagnostic",
    "LineShape",
    "Location",
    "Note",
    "Project",
    "Report",
    "Settings",
    "SettingsError",
    "Verdict",
    "find_settings",
    "search_path",
]
