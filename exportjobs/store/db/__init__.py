"""Connections to the store, its two dialects, group commit and notifications."""
