"""A client for `kube-elect serve`. Copy this file into your program: it needs Python 3.8 and nothing else.

    import kube_elect

    elector = kube_elect.Elector()
    while True:
        term = elector.wait_for_term()
        while term.is_valid(seconds=0.2):
            do_one_step(term.token)  # This must take under 0.2 s.
"""

import http.client
import json
import threading
import time

# After a failed request.
_PAUSE = 0.2
_LONGEST_POLL = 30


def _now():
    """A clock that never jumps, and that counts a suspend where the system has such a clock."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Elector:
    """The sidecar that takes part in the election for this program. Any thread may use it."""

    def __init__(self, address="127.0.0.1:4040", timeout=1.0):
        """`address` is what the sidecar's `--http` says. `timeout` limits each request, in seconds."""
        self._address = address
        self._timeout = timeout

    def wait_for_term(self, timeout=None):
        """Blocks until this replica leads, and returns its Term. Returns None once `timeout` seconds have passed.

        A sidecar that does not answer, as while it restarts, is asked again.
        """
        end = _now() + (float("inf") if timeout is None else timeout)
        while True:
            answer = self._ask()
            if answer.token is not None:
                return Term(self, answer)
            left = end - _now()
            if left <= 0:
                return None
            # The answer to a long poll is too old to work on, so it only tells us when to ask again.
            if answer.tag is None or self._ask(min(left, _LONGEST_POLL), answer.tag).tag is None:
                time.sleep(min(left, _PAUSE))

    def _ask(self, wait=0, tag=None):
        # http.client uses no proxy, whatever HTTP_PROXY says.
        connection = http.client.HTTPConnection(self._address, timeout=self._timeout + wait)
        sent = _now()  # The promise counts from before the request, however late its answer is read.
        try:
            connection.request("GET", f"/?wait={wait:.3f}s", headers={"If-None-Match": tag} if tag else {})
            reply = connection.getresponse()
            body = json.load(reply)
            token = int(body["token"]) if body["isLeader"] else None
            return _Answer(token, sent + body["validForMs"] / 1000, reply.getheader("ETag"))
        except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError):
            return _Answer(None, 0, None)
        finally:
            connection.close()


class Term:
    """One unbroken time as the leader. `token` is its fencing token, an int that is higher in each later term."""

    def __init__(self, elector, answer):
        self.token = answer.token
        self._elector = elector
        self._until = answer.until
        self._lock = threading.Lock()

    def is_valid(self, seconds=0):
        """Whether no other replica can lead within the next `seconds`. Ask before each step of your work, and give the
        longest that the step can take. That must be less than the sidecar's `--valid-for`, which is 1 s by default.

        It asks the sidecar only when the last answer does not cover the step. After False, stop working and call
        `wait_for_term` again.
        """
        with self._lock:
            if _now() + seconds < self._until:
                return True
            answer = self._elector._ask()
            if answer.token == self.token:
                self._until = max(self._until, answer.until)
            if _now() + seconds < self._until:
                return True
        if answer.token == self.token:
            time.sleep(_PAUSE)  # We still lead, so a caller's loop would otherwise spin until the term has more time.
        return False


class _Answer:
    """`token` is None unless we lead, and `tag` is None if the request failed."""

    def __init__(self, token, until, tag):
        self.token = token
        self.until = until
        self.tag = tag
