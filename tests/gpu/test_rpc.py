"""These tests need devices of a chosen size, or one that fails, so they run only over RPC."""

import pytest

from tests.gpu.replies import assert_same_text, greedy, model, reference
from tests.support.assets import small_gguf
from tests.support.gateway import free_port, serving

pytestmark = pytest.mark.rpc
MIB = 2**20


def config(*servers):
    cpu, remote = reference(small_gguf()), model(small_gguf(), rpc_servers=servers)
    return {"models": {"cpu": cpu, "remote": remote}}


def test_a_device_that_is_too_small_gives_a_partial_load(tmp_path, rpc_server):
    with rpc_server(100 * MIB) as (address, _), serving(tmp_path, config(address)) as gateway:
        reply, placement = greedy(gateway, "remote")
        assert 0 < placement["gpu_layers"] < 31
        assert_same_text(reply, greedy(gateway, "cpu")[0])
        assert "WARNING" not in gateway.log


def test_two_small_devices_hold_the_model_together(tmp_path, rpc_server):
    with (
        rpc_server(130 * MIB) as (first, _),
        rpc_server(130 * MIB) as (second, _),
        serving(tmp_path, config(first, second)) as gateway,
    ):
        reply, placement = greedy(gateway, "remote")
        assert list(placement["devices"]) == ["RPC0", "RPC1"]
        assert placement["gpu_layers"] == 31
        assert_same_text(reply, greedy(gateway, "cpu")[0])


def test_a_model_serves_again_once_its_lost_device_is_back(tmp_path, rpc_server):
    port = free_port()
    with serving(tmp_path, config(f"127.0.0.1:{port}")) as gateway:
        assert "cannot reach" in gateway.chat("remote", max_tokens=2).text
        with rpc_server(512 * MIB, port):
            assert gateway.chat("remote", max_tokens=2).status_code == 200
        assert gateway.chat("remote", "Another", max_tokens=2).status_code == 500
        with rpc_server(512 * MIB, port):
            assert gateway.chat("remote", max_tokens=2).status_code == 200
