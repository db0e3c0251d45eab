"""Forewarn audits a fleet of LLM agents while they run."""
