"""Writes the CRD and its page from the operator's build, and the chart's copies of other files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from committed import ROOT, write_or_check

GENERATED = ROOT / "operator/target/crds/torchstores.torchstore.io-v1.yml"
# The generator sorts them by their paths.
COLUMNS = ["Ready", "Reason", "Controllers", "Volumes", "Keys", "Used", "Age", "Leader", "Message"]
NOTICE = "Generated from the operator's types by scripts/crds.py."
Schema = dict[str, Any]


def kind_of(schema: Schema) -> str:
    if "enum" in schema:
        return ", ".join(f"`{each}`" for each in schema["enum"])
    if "minimum" in schema:
        return f"{schema['minimum']:,.0f} to {schema['maximum']:,.0f}"
    return str(schema.get("type", "size")).replace("array", "list")


def sections(path: str, schema: Schema) -> Iterator[str]:
    """Kubernetes's own types have no descriptions here, and get no section."""
    fields = schema.get("items", schema).get("properties", {})
    described = {name: field for name, field in fields.items() if "description" in field}
    if not described:
        return
    yield f"\n## {path}\n\n| Field | Type | Default | Means |\n|---|---|---|---|"
    for name, field in described.items():
        default = f"`{json.dumps(field['default'])}`" if "default" in field else ""
        default = "Required" if name in schema.get("required", []) else default.replace('"', "")
        yield f"| `{name}` | {kind_of(field)} | {default} | {field['description']} |"
    for name, field in described.items():
        yield from sections(f"{path}.{name}", field)


def without_repeats(schema: Schema) -> Schema:
    """The generator finds a record component's rules on its field, and again on its accessor."""
    if rules := schema.get("x-kubernetes-validations"):
        rules[:] = {each["rule"]: each for each in rules}.values()
    return schema


def outputs() -> dict[Path, str]:
    crd = json.loads(json.dumps(yaml.safe_load(GENERATED.read_text())), object_hook=without_repeats)
    (version,) = crd["spec"]["versions"]
    version["additionalPrinterColumns"].sort(key=lambda column: COLUMNS.index(column["name"]))
    parts = version["schema"]["openAPIV3Schema"]["properties"]
    page = [
        f"<!-- {NOTICE} -->\n# The TorchStore resource\n",
        "[Kubernetes](kubernetes.md) explains it. `kubectl explain tstore.spec` shows the same.",
        *(line for name in ("spec", "status") for line in sections(name, parts[name])),
    ]
    # Helm reads nothing outside a chart's folder.
    copies = {"crd": crd, "alerts": yaml.safe_load((ROOT / "dashboards/alerts.yml").read_text())}
    for dashboard in ROOT.glob("dashboards/*.json"):
        copies[f"dashboards/{dashboard.stem}"] = json.loads(dashboard.read_text())
    return {
        **{ROOT / f"helm/files/{name}.json": json.dumps(it) + "\n" for name, it in copies.items()},
        ROOT / "crds/torchstores.yaml": f"# {NOTICE}\n{yaml.safe_dump(crd, width=100)}",
        ROOT / "docs/resource.md": "\n".join(page) + "\n",
    }


if __name__ == "__main__":
    write_or_check(__doc__, outputs)
