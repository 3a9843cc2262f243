"""A station announcer. Tell it where you are going, and hear why you will be late."""

import random

from shunter import Engine, Finish, Start, TextDelta

EXCUSES = [
    "a swan on the line, who has a valid ticket",
    "the wrong kind of sunshine",
    "the driver waiting for this very train",
    "leaves on the line, still attached to their tree",
]


class Announcer(Engine):
    capabilities = frozenset({"prompt", "seed"})

    async def generate(self, request):
        said = request.prompt.content if request.prompt else request.messages[-1].text
        place = (said.split() or ["Nowhere"])[-1].strip(".!?")
        dice = random.Random(request.sampling.seed)
        announcement = (
            f"Ding dong! The train to {place} is {dice.randint(2, 99)} minutes late, "
            f"owing to {dice.choice(EXCUSES)}."
        )
        yield Start()
        for index, word in enumerate(announcement.split()):
            yield TextDelta(text=f" {word}" if index else word)
        yield Finish(reason="stop")
