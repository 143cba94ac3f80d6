// Filters the findings. Without script, the report shows them all.
const bar = document.querySelector(".filters");
if (bar) {
  const [cause, deployment, text] = bar.querySelectorAll("[data-filter]");
  const noMatch = document.querySelector("[data-test=no-match]");
  const findings = [...document.querySelectorAll("[data-cause]")];
  const apply = () => {
    const wanted = text.value.trim().toLowerCase();
    for (const finding of findings) {
      finding.hidden = Boolean(
        (cause.value && finding.dataset.cause !== cause.value) ||
          (deployment.value && finding.dataset.deployment !== deployment.value) ||
          (wanted && !finding.textContent.toLowerCase().includes(wanted)),
      );
    }
    noMatch.hidden = findings.some((finding) => !finding.hidden);
  };
  bar.addEventListener("input", apply);
  noMatch.querySelector("button").addEventListener("click", () => {
    cause.value = deployment.value = text.value = "";
    apply();
  });
  bar.hidden = false;
}
