"""A notebook's outputs, remade to need neither a kernel nor the web."""

import json
import re
from collections.abc import Iterator

from markupsafe import Markup

from forensics.domain.exchange import Json

CHART_ATTRIBUTE = "data-vega-spec"

_WIDGET = "application/vnd.jupyter.widget-view+json"
_VEGA = re.compile(r"application/vnd\.vega(lite)?\.v\d+[+.]json")
_SCRIPTS = ("application/javascript", "text/javascript", _WIDGET)
_OBJECT = re.compile(r'(?<=[( ])\{"')


def still_outputs(output: Json, widgets: Json) -> Iterator[Json]:
    """A chart stays live. A widget gives way to its static twin, or to what its state holds."""
    data = output.get("data")
    if data is None:
        yield output
    elif spec := _chart_in(data):
        yield _chart(spec)
    elif _WIDGET in data and "text/html" not in data:
        yield from _widget(data[_WIDGET]["model_id"], widgets)
    else:
        yield {**output, "data": {kind: data[kind] for kind in data if kind not in _SCRIPTS}}


def _chart_in(data: Json) -> Json | None:
    for kind, content in data.items():
        if _VEGA.fullmatch(kind):
            return dict(content)
    # Altair's default renderer pastes the specification into a script.
    html = data.get("text/html", "")
    if "altair-viz-" not in html or "<script" not in html:
        return None
    for start in _OBJECT.finditer(html):
        try:
            found, _ = json.JSONDecoder().raw_decode(html, start.start())
        except ValueError:
            continue
        if "vega" in str(found.get("$schema")):
            return dict(found)
    return None


def _shown(kind: str, content: str) -> Json:
    return {"output_type": "display_data", "metadata": {}, "data": {kind: str(content)}}


def _chart(spec: Json) -> Json:
    holder = Markup('<div {}="{}"></div>').format(CHART_ATTRIBUTE, json.dumps(spec))
    return _shown("text/html", holder)


def _widget(model: str, widgets: Json) -> Iterator[Json]:
    state = widgets.get(model.removeprefix("IPY_MODEL_"), {}).get("state", {})
    name = state.get("_model_name", "")
    if "children" in state:
        for child in state["children"]:
            yield from _widget(child, widgets)
    elif "outputs" in state:
        for output in state["outputs"]:
            yield from still_outputs(output, widgets)
    elif isinstance(state.get("spec"), dict):  # Altair's JupyterChart
        yield _chart(state["spec"])
    elif name in ("HTMLModel", "HTMLMathModel"):
        yield _shown("text/html", state["value"])
    else:
        title = state.get("description") or name.removesuffix("Model") or "A widget"
        setting = _setting(state)
        yield _shown("text/plain", f"{title}: {setting}" if setting != "" else f"[{title}]")


def _setting(state: Json) -> object:
    if state.get("_model_name") == "PasswordModel":
        return ""
    if (index := state.get("index")) is None:
        return state.get("value", "")
    chosen = index if isinstance(index, list) else [index]
    return ", ".join(state["_options_labels"][one] for one in chosen)
