"""`client.unstable`, for blocking code. It is imported only when it is used."""

from .. import unstable
from ..bridge.views import View
from ._calls import blocking
from ._client import Session


class Unstable(View[unstable.Unstable]):
    """Methods that the protocol may change or drop in any release."""

    fork_session = blocking(unstable.Unstable.fork_session, Session)
    archive_session = blocking(unstable.Unstable.archive_session)
    unarchive_session = blocking(unstable.Unstable.unarchive_session)
    session_status = blocking(unstable.Unstable.session_status)
    session_options = blocking(unstable.Unstable.session_options)
    list_providers = blocking(unstable.Unstable.list_providers)
    set_provider = blocking(unstable.Unstable.set_provider)
    disable_provider = blocking(unstable.Unstable.disable_provider)
    quota_status = blocking(unstable.Unstable.quota_status)
