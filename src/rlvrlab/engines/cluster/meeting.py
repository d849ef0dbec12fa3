"""How workers find each other for torch's collectives."""

import os
import socket
from datetime import timedelta
from pathlib import Path
from tempfile import mkdtemp

import ray
import torch
from torch import distributed

from rlvrlab.engines.cluster.connection import LOOPBACK

PATIENCE = timedelta(hours=2)  # of one worker for another that is busy. It is the driver that notices a death
Place = Path | tuple[str, int]  # a file, or a host and its port


class Meeting:
    def __init__(self) -> None:
        self._server: distributed.Store | None = None

    def host(self) -> Place:
        """On the first worker. One machine needs no server, nor the name look-ups that torch's makes."""
        if (address := ray.util.get_node_ip_address()) in LOOPBACK:
            return Path(mkdtemp(prefix="rlvrlab-workers-"), "store")
        # On a socket of ours, since torch's own would listen on every interface.
        listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
        port = listener.getsockname()[1]
        self._server = distributed.TCPStore(
            address, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return address, port

    def join(self, place: Place, rank: int, count: int, device: torch.device) -> None:
        if isinstance(place, Path):
            for library in ("GLOO", "NCCL"):
                os.environ.setdefault(f"{library}_SOCKET_IFNAME", socket.if_indextoname(1))  # loopback
            store: distributed.Store = distributed.FileStore(str(place), count)
        else:
            store = self._server or distributed.TCPStore(*place)
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=PATIENCE)
