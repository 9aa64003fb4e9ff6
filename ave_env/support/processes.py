"""Sharing work between the processes that `torchrun` starts.

A process works alone, whatever launched it, except inside `with_peers`. Alone, none of this loads torch.
"""

import atexit
import ipaddress
import os
import socket
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, NoReturn

from ave_env.support.arrays import resolve_device
from ave_env.support.errors import AVEError

START_SECONDS = 600
"""Importing torch from a cold shared disk can take minutes."""
SILENCE_SECONDS = 100
BEAT_SECONDS = 2
LONGEST_WAIT = timedelta(hours=24)
"""For a peer that is alive. One may resume an evaluation far ahead of another."""
FAILED, WORKING, FINISHED = range(3)
LAUNCHER_VARIABLES = ("RANK", "MASTER_ADDR", "MASTER_PORT")

_sharing = ContextVar("sharing", default=1)


def launched_processes() -> int:
    """How many processes the launcher started, whether or not they share their work."""
    size = os.environ.get("WORLD_SIZE") or "1"
    if size == "1":
        return 1
    if not size.isdecimal() or int(size) < 1:
        raise AVEError(f"WORLD_SIZE must be a number of processes, not {size!r}. Unset it to run as one process.")
    if missing := [name for name in LAUNCHER_VARIABLES if not os.environ.get(name)]:
        raise AVEError(
            f"WORLD_SIZE is {size}, but no launcher has set {', '.join(missing)}. "
            "Start the command with torchrun, or unset WORLD_SIZE to run as one process."
        )
    return int(size)


def process_count() -> int:
    """How many processes share the work in hand."""
    return _sharing.get()


def process_rank() -> int:
    return int(os.environ.get("RANK", 0)) if process_count() > 1 else 0


def is_first_process() -> bool:
    """It is the one that writes and prints."""
    return process_rank() == 0


@contextmanager
def alone() -> Iterator[None]:
    """Within this block a process works as if it had no peers."""
    token = _sharing.set(1)
    try:
        yield
    finally:
        _sharing.reset(token)


def own_device(device: str) -> str:
    """This process's device: under `torchrun`, a bare `cuda` is the GPU of its local rank."""
    device = resolve_device(device)
    return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if device == "cuda" and process_count() > 1 else device


@contextmanager
def with_peers() -> Iterator[None]:
    """Share the block's work with the launcher's other processes, which must all enter it.

    If one of them dies or fails before the block ends, this one says so and exits.
    """
    if launched_processes() == process_count():
        yield
        return
    _join()
    heartbeat = _Heartbeat()
    heartbeat.start()
    token = _sharing.set(launched_processes())
    outcome = FAILED
    try:
        yield
        outcome = FINISHED
    finally:
        _sharing.reset(token)
        heartbeat.end(outcome)


def _join() -> None:
    import torch
    from torch import distributed

    if distributed.is_initialized():
        return
    if has_gpu := torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    impatience = threading.Timer(START_SECONDS, _leave, ["never started"])
    impatience.daemon = True
    impatience.start()
    store, rank, count = next(distributed.rendezvous("env://", timeout=LONGEST_WAIT))
    store = distributed.PrefixStore(f"ave/attempt/{_agree_on_attempt(store, rank, count)}", store)
    if "GLOO_SOCKET_IFNAME" not in os.environ and (interface := _interface_to_peers(store, rank, count)):
        os.environ["GLOO_SOCKET_IFNAME"] = interface
    backend = "cpu:gloo,cuda:nccl" if has_gpu else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=LONGEST_WAIT)
    impatience.cancel()
    atexit.register(distributed.destroy_process_group)


def _agree_on_attempt(store: Any, rank: int, count: int) -> int:
    """A number that these processes share, and that no earlier attempt had.

    The store outlives a restart, with the addresses of dead processes in it. Each machine counts its own restarts, so
    their count won't do. Instead each process draws a new ticket, and the first one answers it with its own.
    """
    ticket = int(store.add("ave/tickets", 1))
    if rank > 0:
        store.set(f"ave/ticket/{rank}", str(ticket))
        attempt = int(store.get(f"ave/answer/{ticket}"))
        store.set(f"ave/joined/{attempt}/{rank}", "yes")
        return attempt
    for peer in range(1, count):
        while not store.check([f"ave/joined/{ticket}/{peer}"]):
            latest = int(store.get(f"ave/ticket/{peer}"))
            store.set(f"ave/answer/{latest}", str(ticket))
            time.sleep(0.01)
    return ticket


def _interface_to_peers(store: Any, rank: int, count: int) -> str | None:
    """The network interface that reaches the other machines, if there are any.

    Gloo would take the address of the host's name, which is often loopback. On the first machine MASTER_ADDR may be
    loopback too, so the route is sought to an address that another process has given.
    """
    import psutil

    store.set(f"address/{rank}", _own_address_towards(os.environ["MASTER_ADDR"]))
    addresses = [store.get(f"address/{peer}").decode() for peer in range(count)]
    outside = [address for address in addresses if not ipaddress.ip_address(address).is_loopback]
    if not outside:
        return None
    own = _own_address_towards(outside[0])
    return next((name for name, held in psutil.net_if_addrs().items() if own in (a.address for a in held)), None)


def _own_address_towards(host: str) -> str:
    """Connecting a datagram socket only asks the system for a route. Nothing is sent."""
    places = socket.getaddrinfo(host, os.environ["MASTER_PORT"], type=socket.SOCK_DGRAM)
    family, kind, _, _, place = min(places, key=lambda each: each[0] != socket.AF_INET)
    with socket.socket(family, kind) as probe:
        probe.connect(place)
        return str(probe.getsockname()[0])


class _Heartbeat(threading.Thread):
    """It has a group of its own, so that it beats however long the work goes without a word."""

    def __init__(self) -> None:
        from torch import distributed

        super().__init__(name="ave-heartbeat", daemon=True)
        self.group: Any = distributed.new_group(backend="gloo", timeout=timedelta(seconds=SILENCE_SECONDS))
        self.state = WORKING
        self.ended = threading.Event()

    def run(self) -> None:
        import torch
        from torch import distributed

        worst = torch.tensor([WORKING])
        while worst == WORKING:
            self.ended.wait(BEAT_SECONDS)
            worst = torch.tensor([self.state])
            try:
                distributed.all_reduce(worst, distributed.ReduceOp.MIN, self.group)
            except RuntimeError:
                _leave("has died")
        if worst == FAILED and self.state != FAILED:
            _leave("has failed, and its output says why")
        distributed.destroy_process_group(self.group)

    def end(self, state: int) -> None:
        self.state = state
        self.ended.set()
        self.join()


def _leave(fate: str) -> NoReturn:
    """At once, as the main thread may be stuck waiting for that peer. Every file is whole at any moment."""
    sys.stdout.flush()
    print(f"\nave: another process of this run {fate}. The same command resumes.", file=sys.stderr, flush=True)
    os._exit(2)


def gathered(value: Any) -> list[Any]:
    """Every process's value, on every process. No shared disk is needed."""
    if process_count() == 1:
        return [value]
    from torch import distributed

    values: list[Any] = [None] * process_count()
    distributed.all_gather_object(values, value)
    return values


def require_agreement(facts: Mapping[str, Any]) -> None:
    """Refuse, in every process, unless they all give equal values. The message names the first that differs.

    Put what a user can read, such as the number of scenes, before a fingerprint that would differ with it.
    """
    first, *others = gathered(dict(facts))
    for rank, other in enumerate(others, 1):
        for name in first | other:
            if first.get(name) != other.get(name):
                raise AVEError(
                    f"The processes differ in {name}: process 0 has {first.get(name)!s:.200}, and process {rank} has "
                    f"{other.get(name)!s:.200}. Give every process the same command and the same files."
                )


def average_gradients(parameters: Iterable[Any]) -> None:
    """Over the processes, in one message. They must all have gradients for the same parameters."""
    if process_count() == 1:
        return
    import torch
    from torch import distributed

    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    joined = torch.cat([gradient.flatten() for gradient in gradients])
    distributed.all_reduce(joined)
    parts = (joined / process_count()).split([gradient.numel() for gradient in gradients])
    for gradient, part in zip(gradients, parts, strict=True):
        gradient.copy_(part.view(gradient.shape))


def copy_from_first(tensors: Iterable[Any]) -> None:
    """Give every process the first one's values."""
    if process_count() == 1:
        return
    from torch import distributed

    for tensor in tensors:
        distributed.broadcast(tensor.detach(), 0)
