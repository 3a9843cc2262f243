"""An engine that does what each request's `script` field says, wherever it is placed."""

import os
import signal
import subprocess
import sys
import time

import msgspec

import shunter
from shunter import Event, Sampling
from shunter.testing import ScriptedEngine


class Puppet(ScriptedEngine):
    """Declares nothing but the script, so that the gateway has to supply the rest."""

    capabilities = frozenset({"extra.script"})

    def __init__(self, spec):
        super().__init__()
        self.produced = 0
        if journal := spec.options.get("journal"):
            with (spec.config_dir / journal).open("a") as file:
                print(os.getpid(), file=file)
        time.sleep(spec.options.get("load_seconds", 0))
        if spec.options.get("refuse_to_load"):
            raise RuntimeError("the weights are mouldy")

    def script_for(self, request):
        for step in request.extra.get("script", ["ok"]):
            match step:
                case {"type": _}:
                    yield msgspec.convert(step, Event)
                case {"raise": kind, "message": message, **details}:
                    yield getattr(shunter, kind, RuntimeError)(message, **details)
                case {"say": "request"}:
                    yield msgspec.json.encode(request).decode()
                case {"say": "state"}:
                    state = {"pid": os.getpid(), "others": self.running - 1, "made": self.produced}
                    yield msgspec.json.encode(state).decode()
                case {"say": "grandchild"}:
                    sleeper = [sys.executable, "-c", "import time; time.sleep(120)"]
                    yield str(subprocess.Popen(sleeper).pid)
                case {"forever": text}:
                    while True:
                        self.produced += 1
                        yield text
                case {"fit": most} if len(request.messages) > most:
                    yield shunter.ContextOverflow("too long")
                case {"die": name}:
                    os.kill(os.getpid(), getattr(signal, name))
                case str() | int() | float():
                    yield step


class AblePuppet(Puppet):
    """Declares all that it can, to show what reaches an engine."""

    capabilities = Puppet.capabilities | {
        *Sampling.__struct_fields__,
        *("prompt", "prompt_tokens", "suffix", "images", "name", "context", "truncate"),
        *("tools", "tool_choice", "parallel_tool_calls", "tool_history", "reasoning_history"),
        *("output_format", "thinking"),
    }
