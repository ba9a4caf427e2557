"""A client for `kube-elect serve`. Copy this file into your program: it needs Python 3.8 and nothing else.

    import kube_elect

    elector = kube_elect.Elector()
    while True:
        term = elector.wait_for_term()
        while term.is_valid(seconds=0.2):
            do_one_step(term.token)  # This must take under 0.2 s.

Beside `kube-elect serve --shards N`, use `Group` in place of `Elector`.
"""

import collections
import http.client
import json
import threading
import time
import urllib.parse
import weakref

# After a failed request.
_PAUSE = 0.2
_LONGEST_POLL = 30

Owner = collections.namedtuple("Owner", "shard name address is_us")
Owner.__doc__ = """Who has a key's shard. `name` is "" while nobody has, and `address` is what the owner's `--advertise` says."""


def _now():
    """A clock that never jumps, and that counts a suspend where the system has such a clock."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class _Sidecar:
    def __init__(self, address="127.0.0.1:4040", timeout=1.0):
        """`address` is what the sidecar's `--http` says. `timeout` limits each request, in seconds."""
        self._address = address
        self._timeout = timeout
        self._lock = threading.Lock()
        # The shard and the token of each Term that `wait_for_shard` has given, and that has not said False yet. One that
        # nobody holds any more, as after an exception in its thread, drops out by itself.
        self._given = weakref.WeakValueDictionary()
        # The latest answer, which serves the Terms of all shards.
        self._ours = {}

    def _wait(self, timeout, choose, longest_poll):
        """Returns the Term that `choose` makes of what is ours, once it makes one."""
        end = _now() + (float("inf") if timeout is None else timeout)
        while True:
            ours, tag = self._ask()
            term = choose(ours)
            left = end - _now()
            if term is not None or left <= 0:
                return term
            # The answer to a long poll is too old to work on, so it only tells us when to ask again.
            if tag is None or self._ask(min(left, longest_poll), tag)[1] is None:
                time.sleep(min(left, _PAUSE))

    def _ask(self, wait=0, tag=None):
        """Returns what is ours, as {shard: (token, until)}, and the answer's tag. That is None if the request failed."""
        sent = _now()  # The promise counts from before the request, however late its answer is read.
        try:
            body, tag = self._get(f"{self._PATH}?wait={wait:.3f}s", wait, tag)
            ours = {term.get("shard"): (int(term["token"]), sent + term["validForMs"] / 1000) for term in self._terms(body)}
            self._ours = ours
            return ours, tag
        except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError):
            return {}, None

    def _get(self, path, wait=0, tag=None):
        # http.client uses no proxy, whatever HTTP_PROXY says.
        connection = http.client.HTTPConnection(self._address, timeout=self._timeout + wait)
        try:
            connection.request("GET", path, headers={"If-None-Match": tag} if tag else {})
            reply = connection.getresponse()
            if reply.status == 404:
                raise RuntimeError("the sidecar has no such route: use Group if it has --shards, and Elector if it has not")
            return json.load(reply), reply.getheader("ETag")
        finally:
            connection.close()


class Elector(_Sidecar):
    """The sidecar that takes part in the election for this program. Any thread may use it."""

    _PATH = "/"

    def wait_for_term(self, timeout=None):
        """Blocks until this replica leads, and returns its Term. Returns None once `timeout` seconds have passed.

        A sidecar that does not answer, as while it restarts, is asked again.
        """
        return self._wait(timeout, lambda ours: Term(self, None, *ours[None]) if ours else None, _LONGEST_POLL)

    @staticmethod
    def _terms(body):
        return [body] if body["isLeader"] else []


class Group(_Sidecar):
    """The sidecar that is a member of a group of shards for this program. Any thread may use it."""

    _PATH = "/shards"

    def wait_for_shard(self, timeout=None):
        """Blocks until this replica has gained a shard, and returns its Term. Returns None once `timeout` seconds have passed.

        Each Term is given once, so start a thread for it. If its `is_valid` says False while the shard is still ours, as
        when the sidecar was slow, that thread must end, and the shard is given again. So it is if nothing holds the Term
        any more, as when its thread has raised an exception. Keep no reference to it in the thread that waits.
        """
        # The sidecar does not know when a Term is given back, so a poll has to be short.
        return self._wait(timeout, self._choose, 1)

    def owner(self, key):
        """The Owner of the shard that a key is in. Raises OSError if the sidecar does not answer."""
        try:
            body, _ = self._get("/owner?key=" + urllib.parse.quote(key, safe=""))
        except (http.client.HTTPException, ValueError) as error:
            raise OSError(f"the sidecar's answer cannot be read: {error}") from error
        return Owner(body["shard"], body["name"], body["address"], body["isOwner"])

    def _choose(self, ours):
        with self._lock:
            for shard, (token, until) in ours.items():
                if (shard, token) not in self._given:
                    term = self._given[shard, token] = Term(self, shard, token, until)
                    return term
        return None

    @staticmethod
    def _terms(body):
        return body["shards"]


class Term:
    """One unbroken time as the leader, or as the owner of `shard`. For a lock, `shard` is None.

    `token` is its fencing token, an int that is higher in each later term of that lock or shard.
    """

    def __init__(self, sidecar, shard, token, until):
        self.shard = shard
        self.token = token
        self._sidecar = sidecar
        self._until = until
        self._is_given_back = False
        self._lock = threading.Lock()

    def is_valid(self, seconds=0):
        """Whether no other replica can do this work within the next `seconds`. Ask before each step of your work, and give
        the longest that the step can take. That must be less than the sidecar's `--valid-for`, which is 1 s by default.

        It asks the sidecar only when the last answer does not cover the step. After False, stop working and call
        `wait_for_term` or `wait_for_shard` again.
        """
        with self._lock:
            if self._is_given_back:
                return False
            if _now() + seconds < self._until:
                return True
            token, until = self._sidecar._ours.get(self.shard, (None, 0))
            if token != self.token or _now() + seconds >= until:
                token, until = self._sidecar._ask()[0].get(self.shard, (None, 0))
            if token == self.token:
                self._until = max(self._until, until)
            if _now() + seconds < self._until:
                return True
            # Another Term may be given for the shard from now on, so this one must never say True again.
            self._is_given_back = self.shard is not None
        if token == self.token:
            time.sleep(_PAUSE)  # It is still ours, so a caller's loop would otherwise spin until the term has more time.
        with self._sidecar._lock:
            self._sidecar._given.pop((self.shard, self.token), None)
        return False
