// Tabs that the arrow keys move between.

import { fill, h } from "../dom.js";

/** `panels` maps each name to `{title, element}`. */
export function tabs(panels, chosen, onChoose) {
  const names = Object.keys(panels);
  const panel = h("div", { role: "tabpanel", id: "panel" });
  const buttons = names.map((name, index) => {
    const onkeydown = (event) => {
      const target = { ArrowLeft: index - 1, ArrowRight: (index + 1) % names.length, Home: 0, End: -1 }[event.key];
      if (target === undefined) return;
      event.preventDefault();
      buttons.at(target).focus();
      buttons.at(target).click();
    };
    const onclick = () => {
      choose(name);
      onChoose(name);
    };
    return h(
      "button",
      { role: "tab", id: `tab-${name}`, "aria-controls": "panel", onclick, onkeydown },
      panels[name].title,
    );
  });

  function choose(name) {
    buttons.forEach((button, index) => {
      button.ariaSelected = String(names[index] === name);
      button.tabIndex = names[index] === name ? 0 : -1;
    });
    panel.setAttribute("aria-labelledby", `tab-${name}`);
    fill(panel, panels[name].element);
  }

  choose(chosen);
  return h("div", h(".tabs", { role: "tablist" }, buttons), panel);
}
