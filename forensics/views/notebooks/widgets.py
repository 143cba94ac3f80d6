"""What our widgets are made of."""

from collections.abc import Callable
from typing import Any

import anywidget
import ipywidgets
import traitlets
from markupsafe import Markup

from forensics.domain.errors import ForensicsError
from forensics.views.charts.vega import svg
from forensics.views.html import asset, fragment
from forensics.views.text import shown


class Panel(anywidget.AnyWidget):
    """HTML in which a click on a row or a bar calls `on_pick`. It loads nothing from the web."""

    _esm = asset("panel.js")
    value = traitlets.Unicode().tag(sync=True)

    def __init__(self, on_pick: Callable[[str], None]) -> None:
        super().__init__()
        self.on_msg(lambda _widget, content, _buffers: on_pick(content["picked"]))

    def draw(self, chart: Any) -> None:
        self.value = fragment("widgets.figure", Markup(svg(chart)))


class View(ipywidgets.VBox):  # type: ignore[misc]
    """A widget with a static twin, which exports and viewers without a kernel show instead."""

    def static(self) -> str:
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: Any) -> Any:
        bundle = super()._repr_mimebundle_(**options)
        return bundle | {"text/html": self.static(), "text/plain": repr(self)}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: display it in a notebook>"


class Status(ipywidgets.HTML):  # type: ignore[misc]
    """One line that says how an action went. An error in a widget's callback is otherwise unseen."""

    def say(self, sentence: str) -> None:
        self.value = fragment("widgets.status", sentence)

    def button(self, title: str, action: Callable[[], None], **options: Any) -> ipywidgets.Button:
        def act(_: object) -> None:
            try:
                action()
            except ForensicsError as error:
                self.say(str(error))

        button = ipywidgets.Button(description=title, layout={"width": "auto"}, **options)
        button.on_click(act)
        return button


def row(*children: ipywidgets.Widget) -> ipywidgets.HBox:
    return ipywidgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


def dropdown(title: str, names: list[str], first: str | None = "all") -> ipywidgets.Dropdown:
    """`first` is the label of the choice "", if there is to be one."""
    options = [(first, "")] if first else []
    return ipywidgets.Dropdown(
        description=title,
        options=[*options, *((shown(name)[:80], name) for name in names)],
        layout={"width": "236px"},
    )
