"""Finds or starts an aggregator, connects to it, and closes the connection at exit."""

from muster._session.connection import Session
from muster._session.registry import close_sessions_of, current, stay_connected

__all__ = ["Session", "close_sessions_of", "current", "stay_connected"]
