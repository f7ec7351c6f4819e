"""The logs from which the first release filled the tables in the two files beside this one.

`detailed.sql` is from a plain collection and report, and `folded.sql` from one with `retention="1d"`.
"""

from usage import logs
from usage.logs import opening, response, rollout, token_count, transcript, write


def relayed(number, output):
    at = f"2029-12-2{number}T12:00:00Z"
    return response("msg_1", output, at=at, usage={"input_tokens": 100 * number}, requestId=f"r{number}")


def write_logs(home):
    """They hold 11 calls, of which the release counted 9."""
    plain = response("plain", 7, requestId="p")
    write(
        transcript(home), relayed(1, 10), relayed(2, 3000), relayed(3, 200), response("plain", 1, requestId="p"), plain
    )
    write(transcript(home, "question"), plain | {"requestId": "q", "isSidechain": True, "sessionId": "aside"})
    write(transcript(home, "fast"), response("fast", 40, model="claude-opus-4-6-fast", requestId="f"))
    history = [token_count(1000, 1000), logs.tier("priority"), token_count(3000, 2000)]
    write(rollout(home, "a"), opening("a"), *history, logs.usage_record("r", "a", 500))
    later = [{**event, "timestamp": "2029-12-24T00:00:00Z"} for event in (*history, token_count(3004, 4))]
    write(rollout(home, "b"), opening("b", forked_from_id="a"), *later)
    write(logs.chat(home), {"sessionId": "g"}, logs.reply("a", 9))
    logs.OpenCode(home).put(a=logs.message(1, 5))
