"""Typed values as JSON: their schemas, their checks, and how one is found in an answer."""
