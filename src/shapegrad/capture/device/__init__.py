"""Runs graphs on a device, and keeps their state there. It knows no particular device."""
