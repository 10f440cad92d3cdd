// A spec that is being written, read and changed by dotted paths.

const isBranch = (value) => typeof value === "object" && value !== null;

export function valueAt(draft, field) {
  return field
    .split(".")
    .reduce((value, name) => (isBranch(value) && Object.hasOwn(value, name) ? value[name] : undefined), draft);
}

/** `undefined` removes the field, which leaves it to its default. */
export function setValue(draft, field, value) {
  const names = field.split(".");
  const last = names.pop();
  const parent = names.reduce(
    (section, name) => (isBranch(section[name]) ? section[name] : (section[name] = {})),
    draft,
  );
  if (value !== undefined) parent[last] = value;
  else if (Array.isArray(parent)) parent.splice(Number(last), 1);
  else delete parent[last];
}
