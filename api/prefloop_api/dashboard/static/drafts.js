// What a person has typed and not yet sent. It belongs to the tab, and outlasts Back, a reload and signing out.

/** `name` says whose draft it is, such as `playground rm@3`. `write` tells whether the browser had room for it. */
export function draftStore(name) {
  const key = `prefloop.draft ${name}`;
  return {
    read: () => JSON.parse(sessionStorage.getItem(key)),
    write(value) {
      try {
        sessionStorage.setItem(key, JSON.stringify(value));
        return true;
      } catch {
        sessionStorage.removeItem(key); // or an older draft would come back in its place
        return false;
      }
    },
    clear: () => sessionStorage.removeItem(key),
  };
}
