// A job's spec, short or in full.

import { get, path } from "../api.js";
import { h, region } from "../dom.js";
import { card, facts } from "../parts/basics.js";
import { named } from "../parts/names.js";
import { toYaml } from "../yaml.js";

function draw({ short, full, pins }) {
  const code = (spec) => h("pre.code", toYaml(spec));
  const pinned = Object.entries(pins).map(([field, version]) => [field, named(version)]);
  return [
    h(
      ".stack",
      card("As chosen", "Only what differs from the defaults.", code(short)),
      pinned.length > 0 && card("Pinned versions", null, facts(pinned)),
    ),
    card("In full", "With every default filled in.", code(full)),
  ];
}

export function specPanel() {
  const element = region(".halves", draw);
  let drawn;

  async function refresh({ id, spec, pins }) {
    const signature = JSON.stringify([spec, pins]);
    if (signature !== drawn) element.show({ short: await get(path`dashboard/specs/${id}`), full: spec, pins });
    drawn = signature;
  }

  return { title: "Spec", element, refresh };
}
