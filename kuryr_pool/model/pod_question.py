"""A PodQuestion and its PodAnswer, by which whoever may read a pod has it explained. Docstrings go into their CRDs.

Anyone may create a question and get an answer, but nobody may get a question or list either. So the name that
an answer is to have stays a secret between the question's author and the controller.
"""

import secrets
from typing import Annotated

from msgspec import Meta

from kuryr_pool.model.stored import Stored

QUESTION_POLICY = "kuryr-pool-pod-question"
_NAMING_BYTES = 120  # in hex they fit an object's name


class QuestionSpec(Stored):
    """The pod that is asked about, which the author must be allowed to get."""

    namespace: Annotated[str, Meta(pattern="^[a-z0-9][-a-z0-9]*$", max_length=63)]
    pod: Annotated[str, Meta(pattern="^[a-z0-9][-a-z0-9.]*$", max_length=253)]
    answer: Annotated[str, Meta(pattern="^[0-9a-f]{32}$", description="A secret name for the PodAnswer.")]

    @classmethod
    def about(cls, namespace: str, pod: str) -> "QuestionSpec":
        return cls(namespace, pod, secrets.token_hex(16))


class AnswerSpec(Stored):
    """One of the two is set."""

    result: Annotated[str, Meta(description="JSON, compressed with zlib, in base64.")] | None = None
    error: str | None = None


def question_name(user: str) -> str:
    """The only one that the admission policy lets this user choose, so that nobody has two questions at once."""
    return user.encode()[:_NAMING_BYTES].hex()
