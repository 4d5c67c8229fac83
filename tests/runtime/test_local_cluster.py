"""Access, memory and failures of clusters that each test starts itself."""

import gc
import os
import socket
import ssl
import stat
import sys
import time
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
from dask import delayed
from distributed import Client, LocalCluster, Security, get_worker
from distributed.comm import connect, get_address_host_port
from distributed.core import rpc

from nrl_fast import InputError
from nrl_fast.runtime.cluster import monitor
from nrl_fast.runtime.cluster.start import attach_client, connect_to_scheduler, start_local_cluster
from nrl_fast.runtime.cluster.tasks import LIBRARY_MEMORY_BYTES

pytestmark = pytest.mark.slow

THREADED = {"processes": False, "n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def get_listening_addresses():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [connection for process in processes for connection in process.net_connections()]
    return {tuple(connection.laddr) for connection in sockets if connection.status == psutil.CONN_LISTEN}


def test_only_this_run_can_use_a_local_cluster(tmp_path):
    async def request_identity(address, ssl_context):
        async with rpc(address, connection_args={"ssl_context": ssl_context}, timeout=1) as server:
            return await server.identity()

    no_certificate = ssl.create_default_context()
    other_certificate = Security.temporary().get_connection_args("client")["ssl_context"]
    for context in (no_certificate, other_certificate):  # so that the server is the side that refuses
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    addresses_before = get_listening_addresses()
    with start_local_cluster("2GB", 1, 1, tmp_path, False) as cluster:
        client, [nanny] = cluster.client, cluster.client.cluster.workers.values()
        addresses = [client.scheduler.address, nanny.address, nanny.worker_address]
        assert get_listening_addresses() - addresses_before == set(map(get_address_host_port, addresses))
        for address in addresses:
            assert client.sync(request_identity, address, client.connection_args["ssl_context"])["id"]
            for context in (no_certificate, other_certificate):
                with pytest.raises(OSError):
                    client.sync(request_identity, address, context)
        assert Path(nanny.worker_dir).is_relative_to(tmp_path)
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o700}
    assert get_listening_addresses() <= addresses_before and not list(tmp_path.iterdir())


def test_a_lost_local_worker_is_replaced_or_else_reported(tmp_path, monkeypatch):
    with (
        pytest.raises(InputError, match="All Dask workers died"),
        start_local_cluster("2GB", 1, 1, tmp_path, False) as cluster,
    ):
        [nanny] = cluster.client.cluster.workers.values()
        [future] = cluster.client.futures_of(cluster.persist([delayed(os.getpid)()]))
        first_pid = cluster.fetch_result(future)
        psutil.Process(first_pid).kill()
        wait_until(lambda: future.status == "lost")
        assert cluster.fetch_result(future) != first_pid

        monkeypatch.setattr(monitor, "WORKER_TIMEOUT_SECONDS", 0)
        nanny.close_gracefully()  # disables the restart
        cluster.persist([delayed(os._exit)(1)])
    assert not list(tmp_path.iterdir())


def test_a_failed_write_on_one_connection_does_not_break_another(tmp_path):
    async def read_after_failed_write(client):
        closed, idle = [await connect(client.scheduler.address, **client.connection_args) for _ in range(2)]
        try:
            socket.socket.shutdown(closed.stream.socket, socket.SHUT_WR)
            with pytest.raises(BrokenPipeError):
                closed.stream.socket.send(b"message")
            with pytest.raises(ssl.SSLWantReadError):
                idle.stream.socket.recv(1)
        finally:
            closed.abort()
            idle.abort()

    with start_local_cluster("2GB", 1, 1, tmp_path, False) as cluster:
        cluster.client.sync(read_after_failed_write, cluster.client)


def test_a_lost_scheduler_is_reported(tmp_path, monkeypatch):
    def stop_scheduler():
        get_worker().loop.add_callback(get_worker().scheduler.terminate)
        time.sleep(1)

    monkeypatch.setattr("nrl_fast.runtime.cluster.start._CONNECT_TIMEOUT_SECONDS", 2)
    short_timeout = dask.config.set({"distributed.comm.timeouts.connect": 2})
    with short_timeout, LocalCluster(**THREADED, protocol="tcp", host="127.0.0.1") as running:
        expected_error = pytest.raises(InputError, match="connection to the Dask scheduler")
        with expected_error, connect_to_scheduler(running.scheduler_address, tmp_path, False) as cluster:
            cluster.persist([delayed(stop_scheduler)()])
    assert not list(tmp_path.iterdir())


def test_released_results_are_deleted_from_disk_without_garbage_collection(tmp_path):
    def compute_slowly():
        time.sleep(0.6)  # longer than one poll
        return np.zeros(1000)

    with dask.config.set({"distributed.worker.memory.target": 1e-9}), Client(**THREADED) as client:
        spill_directory = Path(client.cluster.workers[0].local_directory, "storage")
        gc.disable()
        try:
            with attach_client(client, tmp_path) as cluster:
                results = cluster.persist([delayed(compute_slowly)()])
                assert list(spill_directory.iterdir()) and len(next(cluster.iter_results(results))) == 1000
                del results
                wait_until(lambda: not list(spill_directory.iterdir()))
            with pytest.raises(ZeroDivisionError) as _traceback_owner, attach_client(client, tmp_path) as cluster:
                results = cluster.persist([delayed(np.zeros)(1000)])
                cluster.persist([delayed(divmod)(1, 0), *results])
            wait_until(lambda: not list(spill_directory.iterdir()))
        finally:
            gc.enable()


def test_the_workers_of_a_running_cluster_are_inspected(tmp_path):
    """The worker is a process of its own, so its configuration and its modules differ from this process's."""

    def configure_worker(pause, terminate, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = pause
        dask.config.set({"distributed.worker.memory.terminate": terminate})

    def change_source():
        sys.modules["nrl_fast.runtime.cluster.monitor"].compute_source_checksum = lambda: "edited"

    def uninstall_package():
        sys.modules.update(dict.fromkeys([name for name in sys.modules if name.startswith("nrl_fast")]))

    with Client(**THREADED | {"processes": True}, memory_limit=2e9) as client:
        for pause, terminate, expected_fraction in [(0.8, 0.95, 0.8), (False, 0.6, 0.6), (False, False, 1)]:
            client.run(configure_worker, pause, terminate)
            with attach_client(client, tmp_path) as cluster:
                assert cluster.get_available_bytes() == pytest.approx(expected_fraction * 2e9 - LIBRARY_MEMORY_BYTES)
        for change_worker, message in [(change_source, "checksum is edited"), (uninstall_package, "has no nrl-fast")]:
            client.run(change_worker)
            with pytest.raises(InputError, match=message), attach_client(client, tmp_path):
                pytest.fail("The worker was accepted.")
    assert not list(tmp_path.iterdir())
