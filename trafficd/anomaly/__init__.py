"""Alarms from HMMs of normal headers, and notices."""
