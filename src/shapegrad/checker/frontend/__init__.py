"""Finding, parsing and surveying source: syntax only."""
