// Shows HTML that Python made, and reports clicks on table rows and on a chart's marks.
const PICKABLE = "[data-pick], .role-mark path[aria-label]";

function render({ model, el }) {
  const draw = () => {
    el.innerHTML = model.get("value");
    el.querySelectorAll(PICKABLE).forEach((one) => {
      one.dataset.pick ??= one.getAttribute("aria-label");
      one.setAttribute("tabindex", "0");
    });
  };
  const pick = (event) => {
    const picked = event.target.closest("[data-pick]");
    if (picked) model.send({ picked: picked.dataset.pick });
  };
  el.addEventListener("click", pick);
  el.addEventListener("keydown", (event) => event.key === "Enter" && pick(event));
  model.on("change:value", draw);
  draw();
}

export default { render };
