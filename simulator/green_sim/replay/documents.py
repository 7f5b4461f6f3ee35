"""YAML files of Kubernetes objects, with errors that name the file and the line."""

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
    """A `List`, as `kubectl get -o yaml` prints, gives its items."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_BYTES + 1)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > LARGEST_BYTES:
        raise SetupError(f"{path} is over {LARGEST_BYTES >> 20} MiB")
    documents = []
    try:
        loader = yaml.SafeLoader(data)
        while loader.check_node() and (node := loader.get_node()):
            body = loader.construct_document(node)
            items = body.get("items") if isinstance(body, dict) and body.get("kind") == "List" else [body]
            documents += [Document(str(path), node.start_mark.line + 1, item) for item in items or () if item]
    except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
        raise SetupError(f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}") from None
    if wrong := next((each for each in documents if not isinstance(each.body, dict)), None):
        raise wrong.fault("expected an object with a kind")
    return documents


def validated(model: type[M], document: Document) -> M:
    """As the API server would, it refuses a field that it does not know."""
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
