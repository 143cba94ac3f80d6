// Draws each chart. `ast` interprets Vega's expressions, since the page's policy forbids eval.
for (const holder of document.querySelectorAll("[data-vega-spec]")) {
  const spec = JSON.parse(holder.dataset.vegaSpec);
  delete spec.usermeta; // it could bring back the link to an outside editor
  vegaEmbed(holder, spec, { ast: true, actions: false, renderer: "svg" }).catch((error) => {
    holder.textContent = `This chart could not be drawn: ${error.message}`;
  });
}
