import gc
import weakref

import pytest

from tests.support.assets import small_gguf
from tests.support.gateway import wait_until
from tests.support.token_engine import ask, loaded, random_tokens


@pytest.fixture
def no_collections():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collections")
async def test_the_weights_go_with_the_engine_and_wait_for_no_collection(tmp_path):
    (path := tmp_path / "model.gguf").symlink_to(small_gguf())
    async with loaded(path, disk_cache_gib=1) as engine:
        await ask(engine, random_tokens(0, 300))
        await ask(engine, [5], grammar='start: "yes" | "no"')
        model = weakref.ref(engine.tokenizer._model)
    del engine
    wait_until(lambda: model() is None)  # the disk's threads end a moment later
