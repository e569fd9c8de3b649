"""The SQL schema. A change here needs a migration, and a new table a line in store/database/visibility.py."""

from store.database.tables.access import Change, FailedLogin, Login, Origin, Person, Scope, SharedValue, Token
from store.database.tables.aliases import Alias, AliasMove
from store.database.tables.analyses import Graph, GraphKind, Layout, StoredAnalysis, Tensor, TensorRead
from store.database.tables.audits import (
    Audit,
    AuditFile,
    Blob,
    BlobSender,
    Facet,
    FacetKind,
    JudgedFinding,
    Model,
    ReleaseRange,
    StoredWaiver,
)
from store.database.tables.base import Base
from store.database.tables.comparisons import Comparison
from store.database.tables.jobs import Status
from store.database.tables.metrics import MetricCount
from store.database.tables.partials import PartialBlob
from store.database.tables.policies import PatternPolicy
from store.database.tables.reaudits import Reaudit, ReauditItem, ReauditOutcome
from store.database.tables.webhooks import Delivery, DeliveryAttempt, DeliveryStatus, Event, Webhook

__all__ = [
    "Alias",
    "AliasMove",
    "Audit",
    "AuditFile",
    "Base",
    "Blob",
    "BlobSender",
    "Change",
    "Comparison",
    "Delivery",
    "DeliveryAttempt",
    "DeliveryStatus",
    "Event",
    "Facet",
    "FacetKind",
    "FailedLogin",
    "Graph",
    "GraphKind",
    "JudgedFinding",
    "Layout",
    "Login",
    "MetricCount",
    "Model",
    "Origin",
    "PartialBlob",
    "PatternPolicy",
    "Person",
    "Reaudit",
    "ReauditItem",
    "ReauditOutcome",
    "ReleaseRange",
    "Scope",
    "SharedValue",
    "Status",
    "StoredAnalysis",
    "StoredWaiver",
    "Tensor",
    "TensorRead",
    "Token",
    "Webhook",
]
