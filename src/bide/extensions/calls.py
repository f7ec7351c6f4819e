"""What a sandboxed process may say. Anything else ends its attempt."""

from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from bide.model.errors import ErrorClass

Short = Annotated[str, msgspec.Meta(max_length=200, pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z")]
Key = Annotated[str, msgspec.Meta(max_length=500, pattern=r"\A[^\x00]*\Z")]
_NULL = msgspec.Raw(b"null")


class _Call(msgspec.Struct, tag_field="call", tag=str.lower, forbid_unknown_fields=True):
    pass


class Confined(_Call):
    pass


class Http(_Call):
    method: Short
    url: Annotated[str, msgspec.Meta(max_length=8000)]
    headers: Annotated[dict[Short, Annotated[str, msgspec.Meta(max_length=8000)]], msgspec.Meta(max_length=50)]
    content: bytes
    json: Any


class Get(_Call):
    key: Key


class Put(_Call):
    key: Key
    value: Annotated[list[msgspec.Raw], msgspec.Meta(max_length=1)]  # An empty list deletes the key.


class Keys(_Call):
    pass


class Enqueue(_Call):
    job: Short
    delay: Short | None
    arguments: dict[str, msgspec.Raw]


class Commit(_Call):
    state: dict[str, msgspec.Raw]
    job_state: dict[str, msgspec.Raw]


class Host(_Call):
    name: Short
    arguments: dict[str, msgspec.Raw]


class Read(_Call):
    handle: Short


class Seconds(_Call):
    length: Short


class Progress(_Call):
    done: float | None
    total: float | None


class Heartbeat(_Call):
    pass


class Promote(_Call):
    reason: Short


class Notify(_Call):
    text: Short


class Need(_Call):
    permission: Short


class End(_Call):
    ending: Literal["succeeded", "deferred", "failed", "over_budget"]
    result: msgspec.Raw = _NULL
    result_lost: bool = False
    state: dict[str, msgspec.Raw] = {}
    job_state: dict[str, msgspec.Raw] = {}
    delay: Short | None = None
    error_class: ErrorClass = ErrorClass.INTERNAL
    kind: Short = ""
    output: Annotated[str, msgspec.Meta(max_length=20_000)] = ""


Call = (
    Confined
    | Http
    | Get
    | Put
    | Keys
    | Enqueue
    | Commit
    | Host
    | Read
    | Seconds
    | Progress
    | Heartbeat
    | Promote
    | Notify
    | Need
    | End
)
_decode = msgspec.json.Decoder(Call).decode


class _Named(msgspec.Struct):
    call: str


class Mistaken(NamedTuple):
    """A well-formed frame with a wrong value in it, which is an author's slip and no attack."""

    problem: str


def decode(frame: bytes) -> Call | Mistaken:
    """Raises ValueError or RecursionError if the frame is not even well formed."""
    try:
        call: Call = _decode(frame)
    except msgspec.ValidationError as error:
        problem = str(error)[:200]
        if msgspec.json.decode(frame, type=_Named).call == "end":
            return End("failed", error_class=ErrorClass.INVALID_INPUT, output=f"what it raised is not valid: {problem}")
        return Mistaken(problem)
    return call
