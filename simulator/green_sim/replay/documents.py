"""YAML files of Kubernetes objects, with errors that name the file and the line."""

import math
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from green_api.errors import SetupError

M = TypeVar("M", bound=BaseModel)

LARGEST_BYTES = 8 * 1024 * 1024


class Document(NamedTuple):
    file: str
    line: int
    body: dict[str, Any]

    def fault(self, cause: str) -> SetupError:
        return SetupError(f"{self.file}, line {self.line}: {cause}")


def read_documents(path: Path) -> list[Document]:
    """Returns the file's objects. A `List`, as `kubectl get -o yaml` prints, is replaced by its items."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_BYTES + 1)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > LARGEST_BYTES:
        raise SetupError(f"{path} is over {LARGEST_BYTES >> 20} MiB")
    documents, expanded = [], 0.0
    try:
        loader = yaml.SafeLoader(data)
        while loader.check_node() and (node := loader.get_node()):
            # The size is checked before the document is built, since PyYAML copies what a merge key names.
            if (expanded := expanded + _expanded_size(node, {})) > LARGEST_BYTES:
                raise SetupError(
                    f"{path}, line {node.start_mark.line + 1}: with its aliases written out, the file is "
                    f"over {LARGEST_BYTES >> 20} MiB"
                )
            body = loader.construct_document(node)
            items = body.get("items") if isinstance(body, dict) and body.get("kind") == "List" else [body]
            documents += [Document(str(path), node.start_mark.line + 1, item) for item in items or () if item]
    except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
        raise SetupError(f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}") from None
    if wrong := next((each for each in documents if not isinstance(each.body, dict)), None):
        raise wrong.fault("expected an object with a kind")
    return documents


def _expanded_size(node: yaml.Node, known: dict[int, float]) -> float:
    """About how many characters the node has, with each alias replaced by what it names.

    An alias is the very node that it names, so `known` lets this take one step for each node of the file.
    """
    if isinstance(node, yaml.ScalarNode):
        return max(len(node.value), 1)
    if id(node) not in known:
        known[id(node)] = math.inf  # for a node that holds itself
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        known[id(node)] = 1 + sum(_expanded_size(child, known) for child in children)
    return known[id(node)]


def validated(model: type[M], document: Document) -> M:
    """Parses a document into the model. Like the API server, it refuses a field that it does not know."""
    body = {
        name: value for name, value in document.body.items() if name not in ("apiVersion", "kind", "status")
    }
    if isinstance(metadata := body.get("metadata"), dict):
        body["metadata"] = {"name": metadata.get("name")}
    try:
        return model.model_validate(body, extra="forbid")
    except ValidationError as error:
        first = error.errors()[0]
        raise document.fault(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
