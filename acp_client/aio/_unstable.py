"""`client.unstable`, for asyncio. It is imported only when it is used."""

from .. import unstable
from ..bridge.views import View
from ._calls import awaiting
from ._client import Session


class Unstable(View[unstable.Unstable]):
    """Methods that the protocol may change or drop in any release."""

    fork_session = awaiting(unstable.Unstable.fork_session, Session)
    archive_session = awaiting(unstable.Unstable.archive_session)
    unarchive_session = awaiting(unstable.Unstable.unarchive_session)
    session_status = awaiting(unstable.Unstable.session_status)
    session_options = awaiting(unstable.Unstable.session_options)
    list_providers = awaiting(unstable.Unstable.list_providers)
    set_provider = awaiting(unstable.Unstable.set_provider)
    disable_provider = awaiting(unstable.Unstable.disable_provider)
    quota_status = awaiting(unstable.Unstable.quota_status)
