"""The files of each package manager: its database, sources, locks and automatic updates."""
