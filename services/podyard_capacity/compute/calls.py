"""One request of Compute Engine's REST API: from its method and path to its answer."""

import re
from collections.abc import Iterable

import msgspec

from podyard.base.errors import Code, PodyardError, suggestion
from podyard.domain.core import Answer
from podyard.messages import events as ev
from podyard.messages.api import Caller
from podyard.messages.requests import ComputeCall
from podyard_capacity.compute import catalogue, listing, managers, reservations, schema
from podyard_capacity.compute.changes import Change, Changes
from podyard_capacity.compute.links import GLOBAL, KINDS, TYPES, digest, numeric_id, scope_fields
from podyard_capacity.compute.operations import Operations
from podyard_capacity.compute.project import Project, not_found
from podyard_capacity.compute.reservations import Reservations
from podyard_capacity.compute.schema import Document, Manager, Resource, required, unmodelled
from podyard_capacity.compute.views import Views

_PATH = re.compile(
    r"/?(?:projects/([^/]+)/)?(global|aggregated|(?:regions?|zones)/[^/]+)/([^/]+)((?:/[^/]+)*)/?"
)
_PLACES_PATH = re.compile(r"/?(?:projects/([^/]+)/)?(zones|regions)(?:/([^/]+))?/?")
_PROJECT_PATH = re.compile(r"/?projects/([^/]+)/?")
_SCOPES = {kind.collection: kind.scopes for kind in KINDS.values()} | {
    "reservations": ("zones",),
    "instances": ("zones",),
    "instanceGroups": ("zones", "regions"),
    "autoscalers": ("zones", "regions"),
    "machineTypes": ("zones",),
    "images": ("global",),
    "operations": ("global", "regions", "zones"),
}
_LIST_KINDS = {kind.collection: kind.singular for kind in KINDS.values()}
_MAX_DEPTH = 16
_READ_BY_POST = ("listManagedInstances", "listInstances", "wait")
_PARAMETERS = ("filter", "orderBy", "maxResults", "pageToken", "requestId", "size")
_HARMLESS = ("alt", "$alt", "prettyPrint", "fields", "quotaUser", "view", "views")
_HARMLESS_TO_LISTS = ("returnPartialSuccess", "includeAllScopes")
_HARMLESS_TO_DELETES = ("noGracefulShutdown",)
"""It skips a kind of shutdown that a template must ask for, and that none here can."""


class Request:
    """A call whose path is understood, and which its caller may make."""

    def __init__(self, caller: Caller, call: ComputeCall) -> None:
        self.caller, self.method, self.query, self.body = caller, call.method, call.query, call.body
        org, self.scope, self.collection, self.rest = _split(call.path)
        self.org = org or caller.org
        self.folder = "/".join(filter(None, ["projects", self.org, self.scope, self.collection]))
        self.reads = self.method == "GET" or (
            self.method == "POST" and len(self.rest) == 2 and self.rest[1] in _READ_BY_POST
        )
        self._check_caller()
        self._check_path()
        if _nests_deeper(self.body, _MAX_DEPTH):
            raise PodyardError(Code.BAD_REQUEST, "The body nests too deeply.")
        known = {*_PARAMETERS, *_HARMLESS, *_HARMLESS_TO_LISTS, *_HARMLESS_TO_DELETES}
        for name in self.query.keys() - known:
            raise unmodelled(f"the parameter {name[:80]!r}", suggestion(name, _PARAMETERS))

    def _check_caller(self) -> None:
        caller = self.caller
        may_be_anothers = self.collection == "images" or (
            self.collection == "reservations" and self.rest
        )
        if self.org != caller.org and not may_be_anothers:
            raise PodyardError(
                Code.FORBIDDEN, f"A project is an org. Yours is {caller.org!r}, not {self.org!r}."
            )
        if not self.reads and caller.role != "admin":
            raise PodyardError(
                Code.FORBIDDEN,
                f"Making or changing {self.collection or 'a project'} takes the role admin, and "
                f"{caller.user} is a {caller.role}.",
            )

    def _check_path(self) -> None:
        if not self.scope:
            return
        if (scopes := _SCOPES.get(self.collection)) is None:
            hint = suggestion(self.collection, _SCOPES)
            raise PodyardError(Code.NOT_FOUND, f"Podyard has no {self.collection!r}.{hint}")
        if self.scope == "aggregated":
            if self.rest or not self.reads:
                raise self.unknown()
        elif self.scope.partition("/")[0] not in scopes:
            raise PodyardError(
                Code.NOT_FOUND, f"{self.collection} lie under {' or '.join(scopes)}."
            )

    def unknown(self) -> PodyardError:
        path = "/".join([self.folder, *self.rest])
        return PodyardError(Code.NOT_FOUND, f"Podyard has no method {self.method} {path}.")


def _split(path: str) -> tuple[str | None, str, str, list[str]]:
    """The org, the scope, the collection and the rest. What a path lacks is empty."""
    if parts := _PATH.fullmatch(path):
        return parts[1], re.sub("^region/", "regions/", parts[2]), parts[3], parts[4].split("/")[1:]
    if parts := _PLACES_PATH.fullmatch(path):
        return parts[1], "", parts[2], [parts[3]] if parts[3] else []
    if parts := _PROJECT_PATH.fullmatch(path):
        return parts[1], "", "", []
    raise PodyardError(
        Code.NOT_FOUND,
        f"{path!r} is not like projects/ORG/global/COLLECTION, or the same with "
        "regions/REGION, zones/ZONE or aggregated in place of global.",
    )


def _nests_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    parts = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_nests_deeper(part, levels - 1) for part in parts)


class Reader:
    def __init__(
        self, project: Project, views: Views, reserved: Reservations, operations: Operations
    ) -> None:
        self._project, self._views = project, views
        self._reserved, self._operations = reserved, operations

    def answer(self, request: Request) -> Document:
        link = "/".join([request.folder, *request.rest[:1]])
        match request.method, request.collection, request.rest:
            case "GET", "", []:
                return catalogue.project(request.org)
            case "GET", "images", [_, *_]:
                return catalogue.image(request.folder, request.rest)
            case "GET", _, []:
                return self._list(request)
            case "GET", "reservations", [_, *inside]:
                return self._reservation(request, link, inside)
            case ("GET", "operations", [_]) | ("POST", "operations", [_, "wait"]):
                return self._operations.find(link) or _pick(link, [])
            case "GET", collection, [_] if collection not in TYPES:
                return _pick(link, self._all(collection))
            case "GET", collection, [_]:
                found = self._project.get(TYPES[collection], link)
                return self._views.resource(self._project.documents[found.self_link])
            case "POST", "instanceGroupManagers", [_, "listManagedInstances"]:
                manager = self._project.get(Manager, link)
                instances = self._views.managed_instances(manager)
                paginated = manager.list_managed_instances_results == "PAGINATED"
                items, more = listing.page(instances, request.query, counted=paginated)
                return {"managedInstances": items} | more
            case "POST", "instanceGroups", [name, "listInstances"]:
                manager = self._project.get(
                    Manager, self._project.link(Manager, request.scope, name)
                )
                choice = schema.read(request.body, schema.InstanceChoice)
                return _listed(request, "instance", self._views.group_instances(manager, choice))
            case "GET", "instanceGroupManagers", [_, "listErrors"]:
                errors = self._views.errors(self._project.get(Manager, link))
                return _listed(request, "instanceGroupManagerError", errors)
            case "GET", "instanceGroupManagers", [_, "resizeRequests"]:
                self._project.get(Manager, link)
                return _listed(request, "instanceGroupManagerResizeRequest", [])
        raise request.unknown()

    def _list(self, request: Request) -> Document:
        collection, documents = request.collection, self._all(request.collection)
        singular = _LIST_KINDS.get(collection, collection.removesuffix("s"))
        if not request.scope:
            return _listed(request, singular, documents)
        if request.scope != "aggregated":
            if not (here := [each for each in documents if _scope(each) == request.scope]):
                self._project.check_scope(request.scope)
            return _listed(request, singular, here)
        listed = _listed(request, f"{singular}Aggregated", documents)
        by_scope: Document = {}
        for each in listed["items"]:
            by_scope.setdefault(_scope(each), {collection: []})[collection].append(each)
        return listed | {"items": by_scope}

    def _all(self, collection: str) -> list[Document]:
        org, fleet = self._project.org, self._project.fleet
        match collection:
            case "reservations":
                return self._reserved.all()
            case "instances":
                return self._views.instances()
            case "instanceGroups":
                return self._views.instance_groups()
            case "operations":
                return self._operations.latest(org)
            case "zones":
                return catalogue.zones(org, fleet)
            case "regions":
                return catalogue.regions(org, fleet)
            case "machineTypes":
                return catalogue.machine_types(org, fleet)
            case "autoscalers" | "images":
                return []
        kind, documents = f"compute#{_LIST_KINDS[collection]}", self._project.documents.values()
        return [self._views.resource(each) for each in documents if each["kind"] == kind]

    def _reservation(self, request: Request, link: str, inside: list[str]) -> Document:
        whole = "/".join([link, *inside])
        match inside:
            case []:
                return self._reserved.get(link)
            case ["reservationBlocks"]:
                return _listed(request, "reservationBlock", self._reserved.blocks(link))
            case ["reservationBlocks", _]:
                return {"resource": _pick(whole, self._reserved.blocks(link))}
            case ["reservationBlocks", block, "reservationSubBlocks"]:
                sub_blocks = self._reserved.sub_blocks(link, block)
                return _listed(request, "reservationSubBlock", sub_blocks)
            case ["reservationBlocks", block, "reservationSubBlocks", _]:
                return {"resource": _pick(whole, self._reserved.sub_blocks(link, block))}
        raise request.unknown()


def _listed(request: Request, singular: str, documents: Iterable[Document]) -> Document:
    items, more = listing.page(documents, request.query)
    link = "/".join([request.folder, *request.rest])
    return {"kind": f"compute#{singular}List", "id": link, "selfLink": link, "items": items} | more


def _pick(link: str, documents: list[Document]) -> Document:
    by_link = {document["selfLink"]: document for document in documents}
    if link not in by_link:
        raise not_found(link, list(by_link))
    return by_link[link]


def _scope(document: Document) -> str:
    level, place = document["selfLink"].split("/")[2:4]
    return GLOBAL if level == GLOBAL else f"{level}/{place}"


def mutate(
    request: Request, project: Project, changes: Changes, operations: Operations
) -> Answer[Document]:
    """The operation is DONE at once. Google's client would poll Google itself for any other."""
    query = {name: value for name, value in request.query.items() if name == "size"}
    asked = request.method, request.folder, request.rest, query, request.body
    fingerprint = digest(msgspec.json.encode(asked, order="sorted")).hex()
    if earlier := operations.repeat_of(project.org, changes.key, fingerprint):
        return earlier
    verb, (target, events) = _change(request, project, changes)
    name = f"operation-{digest(project.org, changes.key).hex()[:24]}"
    operation = scope_fields(project.org, request.scope) | {
        "kind": "compute#operation",
        "id": numeric_id(name),
        "name": name,
        "selfLink": f"projects/{project.org}/{request.scope}/operations/{name}",
        "operationType": verb,
        "targetLink": target.self_link,
        "targetId": target.id,
        "status": "DONE",
        "progress": 100,
        "user": request.caller.user,
        **dict.fromkeys(
            ("creationTimestamp", "insertTime", "startTime", "endTime"), changes.timestamp
        ),
    }
    if request_id := request.query.get("requestId"):
        operation["clientOperationId"] = request_id
    yield from events
    yield ev.OperationDone(project.org, changes.key, fingerprint, operation)
    return operation


def _change(request: Request, project: Project, changes: Changes) -> tuple[str, Change]:
    if request.collection == "reservations":
        raise reservations.read_only()
    if request.collection == "instances":
        raise unmodelled("an instance outside its group", " Change the group instead.")
    if request.collection == "autoscalers":
        raise unmodelled("an autoscaler", " Resize the group instead.")
    if request.collection not in TYPES:
        raise request.unknown()
    kind, body = TYPES[request.collection], request.body
    if (request.method, request.rest) == ("POST", []):
        return "insert", changes.insert(kind, request.scope, body)
    if not request.rest:
        raise request.unknown()
    target: Resource = project.get(kind, f"{request.folder}/{request.rest[0]}")
    match request.method, request.rest[1:], target:
        case "DELETE", [], _:
            return "delete", changes.delete(target)
        case "PATCH", [], _:
            return "patch", changes.patch(target, body)
        case "POST", ["resize"], Manager() as manager:
            if (size := listing.number(request.query, "size", 2**31 - 1)) is None:
                raise PodyardError(Code.BAD_REQUEST, "Required field 'size' not specified.")
            return "resize", changes.resize(manager, size)
        case "POST", ["setInstanceTemplate"], Manager():
            if body.keys() != {"instanceTemplate"}:
                raise required("instanceTemplate", "It is the only field of this method.")
            return "setInstanceTemplate", changes.patch(target, body)
        case "POST", ["deleteInstances"], Manager() as manager:
            return "deleteInstances", changes.delete_instances(manager, body)
        case "POST", ["recreateInstances"], Manager() as manager:
            return "recreateInstances", changes.recreate_instances(manager, body)
        case "POST", ["resizeRequests"], Manager() as manager:
            raise managers.refuse_resize_request(project, manager)
    raise request.unknown()
