"""Every error that Turnfold raises. None of them quotes message text."""

from typing import Literal


class TurnfoldError(Exception):
    """The base of all Turnfold errors."""


class InvalidMessage(TurnfoldError):
    """A message, id or other argument was refused. Nothing was stored."""


class LimitExceeded(InvalidMessage):
    """An argument is larger than a limit in the settings allows."""


class KeyConflict(InvalidMessage):
    """An idempotency key was used before with other messages."""


class ConversationChanged(InvalidMessage):
    """A conditional write found that another writer came first."""


class UnknownTurn(InvalidMessage):
    """The conversation has no turn with that number."""


class UnknownConversation(InvalidMessage):
    """There is no conversation with that id."""


class ConversationExists(InvalidMessage):
    """A fork was given an id that is in use."""


class UnrelatedHistory(InvalidMessage):
    """`sync` was given a history that does not begin as the conversation does."""


class UserConflict(InvalidMessage):
    """The conversation belongs to another user."""


class UnknownFact(InvalidMessage):
    """No fact has that id."""


class InvalidPolicy(TurnfoldError):
    """A policy, step or selection is not valid, or no policy has that name."""


class InvalidSettings(TurnfoldError):
    """A setting is missing or has a value that cannot be used."""


class InvalidFile(TurnfoldError):
    """A file is broken, ambiguous or at odds with what is stored. The message names the place."""


class StorageUnavailable(TurnfoldError):
    """Postgres could not be reached, or did not answer in time."""


class NotMigrated(StorageUnavailable):
    """The database lacks the schema that this release needs."""


class WaitTimeout(TurnfoldError, TimeoutError):
    """A fold was still due when `wait` gave up."""


class StepFailed(TurnfoldError):
    """A step or selector raised, hung, is not registered or broke a rule."""


class EncoderUnavailable(TurnfoldError):
    """The encoder cannot be loaded or has failed. A read goes on by words, and does not raise this."""


class QuotaExceeded(TurnfoldError):
    """The call quota cannot pay for a model call now."""


class BudgetExceeded(TurnfoldError):
    """The policy could not fit the context into the budget."""

    def __init__(self, message: str, budget: int = 0, needed: int = 0, protected: int = 0) -> None:
        super().__init__(message)
        self.budget = budget
        self.needed = needed
        self.protected = protected


ModelErrorKind = Literal[
    "unavailable",  # 5xx, a dropped connection, a missed deadline, a body that is no completion
    "rate_limited",
    "endpoint",  # a name that this worker lacks, or that the tenant may not use
    "setup",  # wrong key, unknown model, empty account: lasts until an operator acts
    "rejected",  # the endpoint refuses this one request
    "bad_reply",  # empty, a refusal, markup, an echo, a retelling of the rules, an unknown ending
    "cut_off",  # the reply ran into the token cap
    "overflow",  # the prompt did not fit the model's window
    "adapted",  # the endpoint refused a parameter, and the next request will differ
]


class ModelError(TurnfoldError):
    """A model call gave nothing that may be stored."""

    def __init__(
        self,
        message: str,
        kind: ModelErrorKind = "bad_reply",
        retry_after: float | None = None,
        usage: tuple[int, int] = (0, 0),
        smaller_window: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.usage = usage  # prompt and completion tokens of a reply that was billed and then refused
        self.retry_after = retry_after
        self.smaller_window = smaller_window  # to try next, after a request that was too large or too slow
