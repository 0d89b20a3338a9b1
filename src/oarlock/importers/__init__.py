"""Importers end every quirk of a format: a file's ops go in, and IR ops come out."""
