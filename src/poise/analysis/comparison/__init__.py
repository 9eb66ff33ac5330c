"""Alignment and scoring of one performance against another."""
