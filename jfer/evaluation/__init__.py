"""Protocols, metrics, the experiment runner and its reports."""
