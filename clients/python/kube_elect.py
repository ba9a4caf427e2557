"""A client for `kube-elect serve`. Copy this file into your program: it needs Python 3.8 and nothing else.

    import kube_elect

    elector = kube_elect.Elector()
    while True:
        term = elector.wait_for_term()
        while term.is_valid(seconds=0.2):
            do_one_step(term.token)  # This must take under 0.2 s.

Beside `kube-elect serve --shards N`, use `Group` in place of `Elector`.
"""

from __future__ import annotations

import http.client
import json
import math
import threading
import time
import urllib.parse
import weakref
from typing import Any, Callable, Dict, NamedTuple, Optional, overload

# After a failed request.
_PAUSE = 0.2
_LONGEST_POLL = 30


class Owner(NamedTuple):
    """Who has a key's shard. `name` is "" while nobody has, and `address` is what the owner's `--advertise` says."""

    shard: int
    name: str
    address: str | None
    is_us: bool


class _Promise(NamedTuple):
    """No other replica works before `until`, by `_now`."""

    token: int
    until: float


# By shard. A lock's shard is None.
_Promises = Dict[Optional[int], _Promise]


def _now() -> float:
    """A clock that never jumps, and that counts a suspend where the system has such a clock."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class _Sidecar:
    _PATH: str

    def __init__(self, address: str = "127.0.0.1:4040", timeout: float = 1.0) -> None:
        """`address` is what the sidecar's `--http` says. `timeout` limits each request, in seconds."""
        self._address = address
        self._timeout = timeout
        self._lock = threading.Lock()
        # The shard and the token of each Term that `wait_for_shard` has given, and that has not said False yet. One
        # that nobody holds any more, as after an exception in its thread, drops out by itself.
        self._given: weakref.WeakValueDictionary[tuple[int | None, int], Term] = weakref.WeakValueDictionary()
        # The latest answer, which serves the Terms of all shards.
        self._ours: _Promises = {}
        # The sidecar's `--valid-for`, in seconds.
        self._longest_promise = math.inf

    def _terms(self, body: Any) -> list[Any]:
        """The parts of an answer that have a token."""
        raise NotImplementedError

    def _wait(
        self, timeout: float | None, choose: Callable[[_Promises], Term | None], longest_poll: float
    ) -> Term | None:
        """Returns the Term that `choose` makes of what is ours, once it makes one."""
        end = _now() + (math.inf if timeout is None else timeout)
        while True:
            ours, tag = self._ask()
            term = choose(ours)
            left = end - _now()
            if term is not None or left <= 0:
                return term
            # The answer to a long poll is too old to work on, so it only tells us when to ask again.
            if tag is None or self._ask(min(left, longest_poll), tag)[1] is None:
                time.sleep(min(left, _PAUSE))

    def _ask(self, wait: float = 0, tag: str | None = None) -> tuple[_Promises, str | None]:
        """Returns what is ours, and the answer's tag. The tag is None if the request failed."""
        sent = _now()  # The promise counts from before the request, however late its answer is read.
        try:
            body, headers = self._get(f"{self._PATH}?wait={wait:.3f}s", wait, tag)
            ours: _Promises = {}
            for term in self._terms(body):
                ours[term.get("shard")] = _Promise(int(term["token"]), sent + term["validForMs"] / 1000)
            self._longest_promise = float(headers.get("Max-Valid-For-Ms", math.inf)) / 1000
            self._ours = ours
            return ours, headers.get("ETag")
        except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError):
            return {}, None

    def _get(self, path: str, wait: float = 0, tag: str | None = None) -> tuple[Any, http.client.HTTPMessage]:
        # http.client uses no proxy, whatever HTTP_PROXY says.
        connection = http.client.HTTPConnection(self._address, timeout=self._timeout + wait)
        try:
            connection.request("GET", path, headers={"If-None-Match": tag} if tag else {})
            reply = connection.getresponse()
            if reply.status == 404:
                raise RuntimeError(
                    "the sidecar has no such route: use Group if it has --shards, and Elector if it has not"
                )
            return json.load(reply), reply.headers
        finally:
            connection.close()


class Elector(_Sidecar):
    """The sidecar that takes part in the election for this program. Any thread may use it."""

    _PATH = "/"

    @overload
    def wait_for_term(self, timeout: None = None) -> Term: ...
    @overload
    def wait_for_term(self, timeout: float) -> Term | None: ...
    def wait_for_term(self, timeout: float | None = None) -> Term | None:
        """Blocks until this replica leads, and returns its Term. Returns None once `timeout` seconds have passed.

        A sidecar that does not answer, as while it restarts, is asked again.
        """
        return self._wait(timeout, lambda ours: Term(self, None, ours[None]) if ours else None, _LONGEST_POLL)

    def _terms(self, body: Any) -> list[Any]:
        return [body] if body["isLeader"] else []


class Group(_Sidecar):
    """The sidecar that is a member of a group of shards for this program. Any thread may use it."""

    _PATH = "/shards"

    @overload
    def wait_for_shard(self, timeout: None = None) -> Term: ...
    @overload
    def wait_for_shard(self, timeout: float) -> Term | None: ...
    def wait_for_shard(self, timeout: float | None = None) -> Term | None:
        """Blocks until this replica has gained a shard, and returns its Term. Returns None after `timeout` seconds.

        Each Term is given once, so start a thread for it. If its `is_valid` says False while the shard is still ours,
        as when the sidecar was slow, that thread must end, and the shard is given again. So it is if nothing holds the
        Term any more, as when its thread has raised an exception. Keep no reference to it in the thread that waits.
        """
        # The sidecar does not know when a Term is given back, so a poll has to be short.
        return self._wait(timeout, self._choose, 1)

    def owner(self, key: str) -> Owner:
        """The Owner of the shard that a key is in. Raises OSError if the sidecar does not answer."""
        try:
            body, _ = self._get("/owner?key=" + urllib.parse.quote(key, safe=""))
        except (http.client.HTTPException, ValueError) as error:
            raise OSError(f"the sidecar's answer cannot be read: {error}") from error
        return Owner(body["shard"], body["name"], body["address"], body["isOwner"])

    def _choose(self, ours: _Promises) -> Term | None:
        with self._lock:
            for shard, promise in ours.items():
                if (shard, promise.token) not in self._given:
                    term = Term(self, shard, promise)
                    self._given[shard, promise.token] = term
                    return term
        return None

    def _terms(self, body: Any) -> list[Any]:
        return list(body["shards"])


class Term:
    """One unbroken time as the leader, or as the owner of `shard`. For a lock, `shard` is None.

    `token` is its fencing token, an int that is higher in each later term of that lock or shard.
    """

    def __init__(self, sidecar: _Sidecar, shard: int | None, promise: _Promise) -> None:
        self.shard = shard
        self.token = promise.token
        self._sidecar = sidecar
        self._until = promise.until
        self._is_given_back = False
        self._lock = threading.Lock()

    def is_valid(self, seconds: float = 0) -> bool:
        """Whether no other replica can do this work within the next `seconds`.

        Ask before each step of your work, and give the longest that the step can take. Raises ValueError unless that is
        less than the sidecar's `--valid-for`, which is 1 s by default.

        It asks the sidecar only when the last answer does not cover the step. After False, stop working and call
        `wait_for_term` or `wait_for_shard` again.
        """
        longest = self._sidecar._longest_promise
        if seconds >= longest:
            raise ValueError(
                f"a step of {seconds} s can never fit, because the sidecar promises {longest} s at most: "
                "take shorter steps, or raise its --valid-for"
            )
        with self._lock:
            if self._is_given_back:
                return False
            if self._covers(seconds) or (self._learn(self._sidecar._ours) and self._covers(seconds)):
                return True
            is_ours = self._learn(self._sidecar._ask()[0])
            if self._covers(seconds):
                return True
            # Another Term may be given for the shard from now on, so this one must never say True again.
            self._is_given_back = self.shard is not None
        if is_ours:
            time.sleep(_PAUSE)  # A caller's loop would otherwise spin until the term has more time.
        with self._sidecar._lock:
            self._sidecar._given.pop((self.shard, self.token), None)
        return False

    def _covers(self, seconds: float) -> bool:
        return _now() + seconds < self._until

    def _learn(self, ours: _Promises) -> bool:
        """Takes in an answer of the sidecar's, and says whether that names this term."""
        promise = ours.get(self.shard)
        if promise is None or promise.token != self.token:
            return False
        self._until = max(self._until, promise.until)
        return True
