"""Google's own Compute Engine client, aimed at a yard and at nothing else."""

from functools import cache

from google.cloud import compute_v1
from google.oauth2.credentials import Credentials


class Google:
    """`google.Networks` is a `NetworksClient`, and so on."""

    def __init__(self, url, token):
        assert url.startswith("http://127.0.0.1:")
        how = {"credentials": Credentials(token=token), "client_options": {"api_endpoint": url}}

        @cache
        def client(name):
            made = getattr(compute_v1, f"{name}Client")(**how)
            # A client polls an unfinished operation at Google, whatever its own endpoint is. The
            # yard's are always finished; should that break, the polls must stay here.
            pollers = getattr(made.transport, "_extended_operations_services", None)
            if pollers is not None and not name.endswith("Operations"):
                for scope in ("Zone", "Region", "Global"):
                    pollers[f"{scope.lower()}_operations"] = client(f"{scope}Operations")
            return made

        self._client = client

    def __getattr__(self, name):
        return self._client(name)
