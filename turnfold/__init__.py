"""Background compaction for long AI conversations."""

from turnfold.async_client import AsyncTurnfold
from turnfold.client import Turnfold
from turnfold.context import Context, FromElsewhere, GaveWay, Report
from turnfold.encoders.registry import Encoder, register_encoder
from turnfold.errors import (
    BudgetExceeded,
    ConversationChanged,
    ConversationExists,
    InvalidFile,
    InvalidMessage,
    InvalidPolicy,
    InvalidSettings,
    KeyConflict,
    LimitExceeded,
    ModelError,
    NotMigrated,
    QuotaExceeded,
    StepFailed,
    StorageUnavailable,
    TurnfoldError,
    UnknownConversation,
    UnknownFact,
    UnknownTurn,
    UnrelatedHistory,
    UserConflict,
    WaitTimeout,
)
from turnfold.in_process import compact_history
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.operations.accounts import Limits, Usage
from turnfold.operations.corrections import KnownFact
from turnfold.operations.listing import Conversation
from turnfold.policy.definition import Policy, Step
from turnfold.policy.registry import register_selector, register_step
from turnfold.policy.selection import SELECTION_MODES, Selection, validate_selection
from turnfold.steps.handlers import CompressInput, SelectorInput, TrimInput

__all__ = [
    "SELECTION_MODES",
    "AsyncTurnfold",
    "BudgetExceeded",
    "CompressInput",
    "Context",
    "Conversation",
    "ConversationChanged",
    "ConversationExists",
    "Encoder",
    "FromElsewhere",
    "GaveWay",
    "InvalidFile",
    "InvalidMessage",
    "InvalidPolicy",
    "InvalidSettings",
    "KeyConflict",
    "KnownFact",
    "LimitExceeded",
    "Limits",
    "ModelError",
    "NotMigrated",
    "Policy",
    "QuotaExceeded",
    "Report",
    "Selection",
    "SelectorInput",
    "Step",
    "StepFailed",
    "StorageUnavailable",
    "TrimInput",
    "Turn",
    "Turnfold",
    "TurnfoldError",
    "UnknownConversation",
    "UnknownFact",
    "UnknownTurn",
    "UnrelatedHistory",
    "Usage",
    "UserConflict",
    "WaitTimeout",
    "compact_history",
    "count_message",
    "register_encoder",
    "register_selector",
    "register_step",
    "validate_selection",
]
