"""A job, as its submitter signed it."""

from typing import Annotated, Literal

from blake3 import blake3
from msgspec import Meta

from protocol import limits
from protocol.codec import Record
from protocol.fields import Count, Instant, JobId, Seconds
from protocol.identity import NodeId, Statement
from protocol.recipes import Recipe

Scope = Literal["federation", "subtree"]
Audience = Literal["anyone", "members"]


class Needs(Record, frozen=True):
    """What one unit takes of a machine."""

    memory: Count = 0  # also its limit; 0 for none


class Manifest(Statement, frozen=True):
    """The rules read all but `recipe`, which tells an executor what each unit runs."""

    label = b"manifest"

    origin: NodeId
    nonce: Annotated[bytes, Meta(min_length=16, max_length=16)]
    submitted: Instant
    expires: Instant
    units: Annotated[int, Meta(ge=1, le=limits.UNITS)]
    recipe: Recipe
    needs: Needs = Needs()
    deadline: Seconds | None = None  # for a lent unit to come back
    retries: Annotated[int, Meta(ge=0, le=limits.RETRIES)] = 0
    scope: Scope = "federation"
    on: Audience = "anyone"


def job_id(submitter: NodeId, nonce: bytes) -> JobId:
    """No other key can make this id, and it outlasts a renewal of the manifest."""
    return blake3(submitter.encode() + nonce, derive_key_context="lendgrid/1/job").hexdigest(16)
