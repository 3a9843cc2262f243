"""For plugin authors: an engine that plays a script, and checks that any engine should pass."""

from shunter.testing._scripted import ScriptedEngine

__all__ = ["ScriptedEngine"]
