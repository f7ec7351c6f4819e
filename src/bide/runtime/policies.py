"""The policies that every app's engine and clients have. A new kind of limit or of job is one more line here."""

from bide.engine.policies.boot import BootPolicy
from bide.engine.policies.breakers import BreakerPolicy
from bide.engine.policies.catch_up import CatchUpPolicy
from bide.engine.policies.chains import ChainPolicy
from bide.engine.policies.checks import CheckPolicy
from bide.engine.policies.health import HealthPolicy
from bide.engine.policies.limits import LimitPolicy
from bide.engine.policies.misfits import MisfitPolicy
from bide.engine.policies.partitions import PartitionPolicy
from bide.engine.policies.sums import SumPolicy
from bide.engine.policies.tags import TagPolicy
from bide.engine.policies.time_limit import TimeLimitPolicy
from bide.engine.policy import Policies, Policy
from bide.extensions.policy import ExtensionPolicy
from bide.extensions.privacy import PrivacyPolicy
from bide.extensions.witness import Witness
from bide.workflows.policy import WorkflowPolicy


def new_policies(witness: Witness, *more: Policy) -> Policies:
    """Each engine and each explanation has its own, since a policy may remember what its catalog has loaded."""
    return Policies(
        PrivacyPolicy(),
        WorkflowPolicy(),
        ExtensionPolicy(witness),
        LimitPolicy(),
        PartitionPolicy(),
        BreakerPolicy(),
        TimeLimitPolicy(),
        MisfitPolicy(),
        ChainPolicy(),
        BootPolicy(),
        CatchUpPolicy(),
        CheckPolicy(),
        HealthPolicy(),
        TagPolicy(),
        SumPolicy(),
        *more,
    )
