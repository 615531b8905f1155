"""Agents by name: the config file, built-in commands and quirks. Data only."""
